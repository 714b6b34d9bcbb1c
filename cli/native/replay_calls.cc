// Counts the misses that a list of accesses would have under an eviction policy. See cli/farseal/replay.py.
#include <memory>
#include <queue>
#include <vector>

#include "base/posix/error.h"
#include "dilos/eviction/cell_queues.h"
#include "dilos/host.h"
#include "farseal.h"
#include "linux/process_platform.h"

namespace {

using namespace farseal;

// An access is a page's number, from 1. With this bit, the program has discarded the page.
constexpr u32 discarded = u32{1} << 31;

enum class Place : u8 { nowhere, local, remote };

// Calls policy.touch(step, page, place) for each access and policy.drop(page) for each local page that is
// discarded. A page's first touch is no miss.
template <typename Policy>
u64 count_misses(std::span<const u32> accesses, std::vector<Place>& places, Policy policy) {
  u64 misses = 0;
  for (u32 step = 0; step < accesses.size(); ++step) {
    const u32 page = accesses[step] & ~discarded;
    const Place place = places[page];
    if (page != accesses[step]) {
      if (place == Place::local) policy.drop(page);
      places[page] = Place::nowhere;
    } else {
      misses += place == Place::remote ? 1 : 0;
      places[page] = Place::local;
      policy.touch(step, page, place);
    }
  }
  return misses;
}

class Lru {
 public:
  Lru(Platform& platform, std::vector<Place>& places, u32 cap)
      : queues_(platform), places_(places), cap_(cap) {}

  void touch(u32 /*step*/, u32 page, Place before) {
    if (before == Place::local) drop(page);
    queues_.push(queue_, page);
    if (queue_.size > cap_) places_[queues_.pop(queue_)] = Place::remote;
  }
  void drop(u32 page) { queues_.erase(queue_, page); }

 private:
  dilos::CellQueues queues_;
  dilos::CellQueues::Queue queue_;
  std::vector<Place>& places_;
  u32 cap_;
};

// Belady's: the page whose next use is furthest away leaves.
class Optimum {
 public:
  Optimum(std::span<const u32> accesses, std::vector<Place>& places, u32 cap)
      : next_use_(accesses.size()), due_(places.size(), never), places_(places), cap_(cap) {
    for (size_t step = accesses.size(); step-- > 0;) {
      const bool is_use = (accesses[step] & discarded) == 0;
      next_use_[step] = std::exchange(due_[accesses[step] & ~discarded], is_use ? step : never);
    }
  }

  void touch(u32 step, u32 page, Place before) {
    if (before != Place::local && ++local_ > cap_) evict();
    due_[page] = next_use_[step];
    by_next_use_.emplace(due_[page], page);
  }
  void drop(u32 page) {
    due_[page] = 0;
    --local_;
  }

 private:
  static constexpr u32 never = ~u32{0};

  // An entry is stale once its page has been used again, or has gone.
  void evict() {
    while (due_[by_next_use_.top().second] != by_next_use_.top().first) by_next_use_.pop();
    const u32 page = by_next_use_.top().second;
    places_[page] = Place::remote;
    drop(page);
  }

  std::vector<u32> next_use_;
  std::vector<u32> due_;
  std::priority_queue<std::pair<u32, u32>> by_next_use_;
  std::vector<Place>& places_;
  u32 cap_;
  u32 local_ = 0;
};

// One of the pager's own policies, in batches and with no accessed bits, as on Linux.
class Pagers final : dilos::Candidates {
 public:
  Pagers(dilos::EvictionPolicy& policy, std::vector<Place>& places, u32 cap)
      : policy_(policy),
        places_(places),
        pages_(places.size()),
        in_cell_(cap + 1),
        batch_(std::clamp<size_t>(cap / 16, 1, dilos::max_batch)) {
    for (dilos::CellNumber cell = cap; cell > 0; --cell) free_.push_back(cell);
  }

  void touch(u32 /*step*/, u32 number, Place before) {
    if (before == Place::local) return;
    if (free_.empty()) policy_.choose(batch_, *this);
    Page& page = pages_[number];
    page.cell = free_.back();
    free_.pop_back();
    in_cell_[page.cell] = number;
    using Cause = dilos::Admission::Cause;
    policy_.admit(page.cell,
                  {before == Place::remote ? Cause::miss : Cause::fill, page.note, now_++ - page.left_at});
  }
  void drop(u32 page) {
    policy_.remove(pages_[page].cell);
    free_.push_back(pages_[page].cell);
  }

 private:
  struct Page {
    dilos::CellNumber cell;
    u32 left_at;
    u8 note;
  };

  bool take_accessed(dilos::CellNumber /*cell*/) override { return false; }
  bool try_evict(dilos::CellNumber cell, u8 note) override {
    pages_[in_cell_[cell]] = {0, now_, note};
    places_[in_cell_[cell]] = Place::remote;
    free_.push_back(cell);
    return true;
  }

  dilos::EvictionPolicy& policy_;
  std::vector<Place>& places_;
  std::vector<Page> pages_;
  std::vector<u32> in_cell_;
  std::vector<dilos::CellNumber> free_;
  size_t batch_;
  u32 now_ = 0;
};

}  // namespace

// `policy` is "lru", "optimum" or a name of --eviction's. Pages are numbered up to `pages`. Returns -1 on
// failure.
extern "C" FARSEAL_API i64 farseal_replay(const u32* list, u32 count, u32 pages, const char* policy,
                                          u32 cap) {
  return posix::or_error<i64>(-1, [&] {
    const std::span accesses(list, count);
    const std::string_view name = policy;
    std::vector<Place> places(pages + 1);
    const auto counters = std::make_unique<dilos::Counters>();
    linux_host::ProcessPlatform platform({}, *counters);
    if (name == "lru") return count_misses(accesses, places, Lru(platform, places, cap));
    if (name == "optimum") return count_misses(accesses, places, Optimum(accesses, places, cap));
    const auto* named = std::ranges::find(dilos::eviction_policies, name, &dilos::NamedPolicy::name);
    if (named == dilos::eviction_policies.end()) posix::fail("there is no eviction policy '", policy, "'");
    return count_misses(accesses, places, Pagers(named->make(platform, cap), places, cap));
  });
}
