#include "linux/process_host.h"

#include <fcntl.h>

#include <cstring>

#include "linux/evictor.h"
#include "linux/page_tags.h"
#include "linux/region_map.h"

namespace farseal::linux_host {
namespace {

using dilos::Victim;
using posix::raw_syscall;
using Fate = Victim::Fate;

constexpr u64 longest_stall_ns = 15'000'000'000;

}  // namespace

ProcessHost::ProcessHost(Platform& platform, Watcher& watcher, Origin* origin,
                         const dilos::Counters& counters)
    : watcher_(watcher), origin_(origin), counters_(counters), patience_(platform, longest_stall_ns) {}

// Calls call(part) until it has covered the range, but for pages that the program is emptying or unmapping.
template <typename Call>
void ProcessHost::apply(PageRange range, const char* action, Call call) {
  FaultMessages* messages = watcher_.messages();
  for (i64 last_error = 0; !range.empty();) {
    const bool some_change = messages != nullptr && !messages->changes().empty();
    if (some_change && messages->is_changing(range.first)) {
      ++range.first;
      continue;
    }
    const RangeResult result = call(some_change ? PageRange::one(range.first) : range);
    range.first += result.pages_done;
    const bool is_repeated =
        std::exchange(last_error, result.error) == result.error && result.pages_done == 0;
    // A page can be unmapped a moment before the message says so.
    if (result.error == -EAGAIN || (result.error == -ENOENT && !is_repeated)) {
      watcher_.let_change_finish();
    } else if (result.error == -EEXIST && messages != nullptr) {
      doubt(range.first++);  // a child of fork() has its parent's resident pages, and they are writable
    } else if (result.error != 0) {
      stop_program(action, result.error);
    }
  }
}

void ProcessHost::put(PageRange range, const u8* contents, bool writable) {
  if (range.first >= first_unmapped_page) {
    std::memcpy(unmapped_pages + (range.first - first_unmapped_page) * page_bytes, contents, range.bytes());
    return;
  }
  apply(range, "install a far page through userfaultfd", [&](PageRange part) {
    return watcher_.userfault().install(part, contents + (part.first - range.first) * page_bytes, writable);
  });
}

void ProcessHost::fill(PageNumber page, dilos::Frame frame) {
  if (origin_ == nullptr || origin_->is_emptied(page)) return Host::fill(page, frame);
  origin_->read(page, frame.data);
}

void ProcessHost::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  frames_.install_in_runs(arrivals, [this](const dilos::Arrival& first, size_t count) {
    put({first.page, first.page + count}, first.frame.data, first.writable);
  });
}

void ProcessHost::install(PageNumber page, dilos::Frame frame, bool writable) {
  put(PageRange::one(page), frame.data, writable);
  release_frame(frame);
}

void ProcessHost::install_zeros(PageNumber first, u64 count, bool writable) {
  for (PageRange rest{first, first + count}; !rest.empty();
       rest.first += std::min(rest.pages(), dilos::max_batch))
    put(rest.within({0, rest.first + dilos::max_batch}), zero_pages.data(), writable);
}

void ProcessHost::allow_writes(PageNumber first, u64 count) {
  apply({first, first + count}, "change a far page's protection through userfaultfd",
        [this](PageRange part) { return watcher_.userfault().set_writable(part, true); });
}

// Where there are both signals and threads, a page could be emptied by a raw call that nobody hears of in
// time.
bool ProcessHost::tag_pages(PageNumber first, const secure::PageMac& mac, std::span<secure::Block> tags) {
  const auto doubted = doubted_.lower_bound(first);
  if (watcher_.mode() == FaultMode::signal ||
      (doubted != doubted_.end() && doubted->first < first + tags.size()))
    return false;
  return tag_pages_in(own_memory_.descriptor(), first, mac, tags);
}

void ProcessHost::replace_if_missing(PageNumber page) {
  if (is_present(page)) return;
  put(PageRange::one(page), zero_pages.data(), true);
  doubt(page);
}

void ProcessHost::detach(std::span<Victim> victims, size_t share) {
  for (; !victims.empty() && victims.back().page >= first_unmapped_page;
       victims = victims.first(victims.size() - 1))
    victims.back().dirty = false;  // nobody can write to these, even if the pager has allowed it
  if (!doubted_.empty()) examine_doubted(victims);

  HeldPages& held = watcher_.held_pages();
  held.begin_eviction();
  for (Victim& victim : victims) {
    if (held.is_held(victim.page) || (victim.dirty && keeps_dirty_pages)) victim.fate = Fate::kept;
  }
  Evictor(watcher_, own_memory_, frames_, share, has_forked).evict(victims);
  held.end_eviction();

  for (const Victim& victim : victims) {
    if (victim.fate != Fate::kept && !doubted_.empty()) doubted_.erase(victim.page);
  }
  check_progress(victims);
}

// A program with several threads has uses of its own for the other cores.
bool ProcessHost::passes_on(std::span<const Victim> /*victims*/) {
  if (writer == nullptr || watcher_.mode() != FaultMode::signal_first) return false;
  writer->wake();
  return true;
}

// Were a page evicted just before Linux came to empty it, its old bytes would come back.
void ProcessHost::examine_doubted(std::span<Victim> victims) {
  bool has_looked = false;
  for (Victim& victim : victims) {
    const auto found = doubted_.find(victim.page);
    if (found == doubted_.end()) continue;
    victim.dirty = true;
    if (!is_present(victim.page)) continue;
    if (!grace_.has_ended(found->second) && !std::exchange(has_looked, true))
      grace_.advance(watcher_.messages()->faults());
    if (!grace_.has_ended(found->second)) victim.fate = Fate::kept;
  }
}

void ProcessHost::check_progress(std::span<const Victim> victims) {
  const bool is_needed = must_evict_all || counters_.local_bytes.get() >= counters_.cap_bytes.get();
  is_stuck_ =
      !victims.empty() && std::ranges::count(victims, Fate::kept, &Victim::fate) == std::ssize(victims);
  if (!is_needed || !is_stuck_) return patience_.renew();
  if (!patience_.exhausted()) return;
  stop_program(
      Text("no far page can be evicted, since they are held for direct I/O, registered buffers, locks, "
           "mlock() or PROT_NONE",
           PinTest::other_reason_for_staying(), "; ",
           must_evict_all ? "release them before a hand-off" : "raise local_bytes"));
}

void ProcessHost::drop(std::span<const PageNumber> pages) {
  if (watcher_.messages() != nullptr) {
    for (const PageNumber page : pages) doubted_.erase(page);
    return;
  }
  if (!find_far_range(PageRange::one(pages.front()))) return;  // their region is being unmapped
  std::array<iovec, dilos::max_batch> runs{};
  size_t count = 0;
  for (size_t index = 0; index < pages.size(); ++index) {
    if (index == 0 || pages[index] != pages[index - 1] + 1)
      runs[count++].iov_base = PageRange::one(pages[index]).start();
    runs[count - 1].iov_len += page_bytes;
  }
  // A reported call on several pages goes wrong if another thread splits their mapping meanwhile.
  if (!watcher_.is_told_of_changes() && watcher_.userfault().drop(std::span(runs).first(count))) return;
  for (const PageNumber page : pages) {
    if (watcher_.discard(PageRange::one(page)) == 0) continue;
    raw_syscall(SYS_munlock, page * page_bytes, page_bytes);
    if (const i64 error = watcher_.discard(PageRange::one(page)))
      stop_program("drop a far page (did the program unmap it?)", error);
  }
}

}  // namespace farseal::linux_host
