#include "fabric/cluster/rebuilder.h"

#include <numeric>

#include "base/posix/threads.h"

namespace farseal::fabric {
namespace {

using State = Copy::State;

constexpr u64 retry_every_ns = 250'000'000;
constexpr u64 least_ns_between_passes = 2'000'000;
constexpr u64 warn_after_ns = 1'000'000'000;

// The scrub reads 4 MiB a second, or more if a pass would take over a day.
constexpr u64 scrub_ns_per_copy = 250'000'000;
constexpr u64 longest_scrub_pass_ns = u64{24} * 3600 * 1'000'000'000;

// A copy that is beyond repair may hold the only good version of some page, so it stays until another is
// sound, which may be on its own node. More than that would let a bad node multiply every write.
constexpr i64 most_copies_on_a_node = 2;

// Keeps an extent from being vacated. False if it is vacant already.
class [[nodiscard]] Held {
 public:
  explicit Held(Extent& extent) : extent_(extent) {
    const Locked locked(extent.lock);
    extent.is_being_rebuilt = is_held_ = !extent.is_vacant();
  }
  ~Held() {
    const Locked locked(extent_.lock);
    extent_.is_being_rebuilt = false;
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  explicit operator bool() const { return is_held_; }

 private:
  Extent& extent_;
  bool is_held_;
};

}  // namespace

Rebuilder::Rebuilder(SharedState& shared, Roster& roster, bool scrubs)
    : shared_(shared),
      roster_(roster),
      scrub_due_ns_(scrubs ? shared.now_ns() + scrub_ns_per_copy : posix::forever),
      thread_(posix::start_quiet_thread("farseal-rebuild", [this] { run(); })) {}

Rebuilder::~Rebuilder() {
  shared_.wake_rebuilder.raise();
  thread_.join();
}

void Rebuilder::run() {
  for (u64 unprotected = 0; !shared_.stopping.wait(least_ns_between_passes);) {
    const u64 rest_ns = scrub_due_ns_ - std::min(scrub_due_ns_, shared_.now_ns());
    if (shared_.wake_rebuilder.wait(std::min(rest_ns, retry_every_ns)) || unprotected != 0) {
      shared_.wake_rebuilder.wait_and_lower(0);
      doubt_the_distrusted();
      unprotected = survey();
      found_no_target_ = false;
      for (u64 index = 0; unprotected != 0 && index < shared_.extents.size() && !shared_.stopping.wait(0);
           ++index) {
        restore(shared_.extents[index]);
        if (doubt_the_distrusted()) shared_.wake_rebuilder.raise();
      }
      shared_.lacks_room = found_no_target_;
      report(unprotected = survey());
    }
    if (shared_.now_ns() >= scrub_due_ns_) scrub_next();
  }
}

// One bad page says little about where the others are.
bool Rebuilder::doubt_the_distrusted() {
  u64 nodes = 0;
  for (size_t node = 0; node < roster_.size(); ++node)
    nodes |= roster_[node].take_doubts() ? u64{1} << node : 0;
  for (u64 index = 0; nodes != 0 && index < shared_.extents.size(); ++index) {
    Extent& extent = shared_.extents[index];
    const Locked locked(extent.lock);
    for (Copy& copy : extent.copies) {
      if (copy.is_current() && (nodes >> copy.node & 1) != 0) copy.doubt();
    }
  }
  return nodes != 0;
}

u64 Rebuilder::survey() {
  u64 unprotected = 0;
  for (u64 index = 0; index < shared_.extents.size(); ++index)
    unprotected += prune(shared_.extents[index]).is_unprotected ? 1 : 0;
  shared_.counters.unprotected_bytes.set(unprotected * extent_bytes);
  return unprotected;
}

Rebuilder::Needs Rebuilder::prune(Extent& extent) {
  Needs needs;
  Copies dropped{};
  {
    const Locked locked(extent.lock);
    if (extent.is_vacant()) return needs;
    u64 sound = 0;
    u64 awaited = 0;
    u64 doubted = 0;
    bool survives = false;
    std::array<bool, max_copies> is_leaving{};
    for (size_t place = 0; place < max_copies; ++place) {
      const Copy& copy = extent.copies[place];
      if (!copy.is_current() && !copy.is_behind()) continue;
      const Reach reach = roster_.reach(copy);
      survives |= reach == Reach::up && copy.is_current();
      if (copy.is_behind()) needs.catch_ups |= 1U << place;
      if (copy.state == State::doubted && !copy.is_beyond_repair) needs.checks |= 1U << place;
      is_leaving[place] = reach >= Reach::slow || roster_[copy.node].is_draining() || copy.is_beyond_repair;
      if (!is_leaving[place])
        ++(copy.state != State::trusted ? doubted : reach == Reach::up ? sound : awaited);
    }
    const bool has_ruins = extent.contents.ruined.any();
    bool is_crowded = std::ranges::count(extent.copies, State::none, &Copy::state) == 0;
    for (size_t place = 0; place < max_copies; ++place) {
      Copy& copy = extent.copies[place];
      if (copy.is_behind()) {
        // The others may have bad pages that nobody has seen, until a replacement has been made from them.
        const bool is_replaced = sound >= shared_.replicas && !has_ruins;
        if (is_replaced || roster_[copy.node].has_lost(copy) ||
            (roster_.reach(copy) == Reach::overdue && std::exchange(is_crowded, false)))
          roster_[copy.node].retire(copy);
      } else if (is_leaving[place]) {
        const bool is_lost = roster_[copy.node].has_lost(copy);
        const bool may_bring_ruined_page = has_ruins && roster_.reach(copy) != Reach::up;
        if (is_lost ? survives : sound >= shared_.replicas && !may_bring_ruined_page)
          roster_[copy.node].retire(copy);
      }
      if (copy.state == State::stale) dropped[place] = std::exchange(copy, {});
    }
    needs.copy = sound + awaited + doubted < shared_.replicas;
    needs.is_unprotected = sound + awaited < shared_.replicas || has_ruins;
  }
  for (const Copy& copy : dropped) {
    if (copy.state == State::stale) roster_[copy.node].free_rooms().give_back(copy);
  }
  return needs;
}

void Rebuilder::restore(Extent& extent) {
  const Held held(extent);
  while (held) {
    const CopySet catch_ups = prune(extent).catch_ups;
    for (size_t place = 0; place < max_copies; ++place) {
      if ((catch_ups >> place & 1) != 0) checker_.catch_up(extent, place);
    }
    const CopySet checks = prune(extent).checks;
    for (size_t place = 0; place < max_copies; ++place) {
      if ((checks >> place & 1) != 0) checker_.check(extent, place);
    }
    const Needs needs = prune(extent);
    if (checks != 0 && !needs.is_unprotected) unprotected_since_ns_ = 0;
    const std::optional<u8> target = needs.copy ? choose_target(extent) : std::nullopt;
    found_no_target_ |= needs.copy && !target;
    if (!target || !checker_.add_copy(extent, *target)) return;
    shared_.lacks_room = found_no_target_;
    unprotected_since_ns_ = 0;
  }
}

std::optional<u8> Rebuilder::choose_target(Extent& extent) {
  std::vector<u8> candidates = roster_.by_preference();
  {
    const Locked locked(extent.lock);
    const auto answers = [&](const Copy& copy) {
      return copy.is_current() && (roster_.reach(copy) == Reach::up || roster_.reach(copy) == Reach::slow);
    };
    if (std::ranges::none_of(extent.copies, answers) ||
        std::ranges::count(extent.copies, State::none, &Copy::state) == 0)
      return std::nullopt;
    std::erase_if(candidates, [&](u8 node) {
      const auto weight = [&](i64 sum, const Copy& copy) {
        if ((!copy.is_current() && !copy.is_behind()) || copy.node != node || roster_[node].has_lost(copy))
          return sum;
        return sum + (copy.is_beyond_repair ? 1 : most_copies_on_a_node);
      };
      return roster_[node].reach() != Reach::up || std::accumulate(extent.copies.begin(), extent.copies.end(),
                                                                   i64{0}, weight) >= most_copies_on_a_node;
    });
  }
  for (const u8 node : candidates) {
    const u64 since_ns = shared_.now_ns();
    for (u64 turns = 0; roster_[node].supply() == Member::Supply::coming && checker_.pause(turns, since_ns);)
      ++turns;
    if (roster_[node].supply() == Member::Supply::ready) return node;
  }
  return std::nullopt;
}

// Checks every copy of the next extent that holds anything.
void Rebuilder::scrub_next() {
  const u64 all_copies = std::max<u64>(shared_.extents.in_use() * shared_.replicas, 1);
  const u64 ns_per_copy = std::min(scrub_ns_per_copy, longest_scrub_pass_ns / all_copies);
  u64 copies = 0;
  for (; copies == 0 && scrub_index_ < shared_.extents.size(); ++scrub_index_) {
    Extent& extent = shared_.extents[scrub_index_];
    const Held held(extent);
    for (size_t place = 0; held && place < max_copies; ++place) {
      const size_t slots = checker_.check(extent, place);
      shared_.counters.scrubbed_bytes.add(slots * secure::sealed_bytes);
      copies += slots != 0 ? 1 : 0;
    }
    if (copies != 0 && prune(extent).is_unprotected) shared_.wake_rebuilder.raise();
  }
  if (scrub_index_ == shared_.extents.size()) {
    scrub_index_ = 0;
    shared_.counters.scrub_passes.add();
  }
  // From when it was due, since the clock moves in ticks; but time that was lost is not made up for.
  scrub_due_ns_ =
      std::max(scrub_due_ns_, shared_.now_ns() - std::min(shared_.now_ns(), 2 * shared_.tick_ns())) +
      std::max<u64>(copies, 1) * ns_per_copy;
}

void Rebuilder::report(u64 unprotected) {
  if (unprotected == 0) {
    unprotected_since_ns_ = 0;
    if (std::exchange(warned_, false)) shared_.log("all far memory has its copies again");
    return;
  }
  if (unprotected_since_ns_ == 0) unprotected_since_ns_ = shared_.now_ns();
  if (shared_.since(unprotected_since_ns_) < warn_after_ns || std::exchange(warned_, true)) return;
  shared_.log("warning: ", round_up(unprotected * extent_bytes, mib) / mib,
              " MiB of far memory is short of sound copies (--replicas ", shared_.replicas, ")");
}

}  // namespace farseal::fabric
