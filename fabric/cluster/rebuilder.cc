#include "fabric/cluster/rebuilder.h"

#include <sched.h>

#include <numeric>

#include "posix/log.h"
#include "posix/threads.h"

namespace farseal::fabric {
namespace {

using State = Copy::State;

constexpr u64 retry_every_ns = 250'000'000;
constexpr u64 rest_ns = 60'000'000'000;
constexpr u64 least_ns_between_passes = 2'000'000;
constexpr u64 warn_after_ns = 1'000'000'000;
constexpr u64 turns_before_sleeping = 64;
constexpr u64 sleep_ns = 50'000;
constexpr u64 ticks_to_wait_for_writers = 4;

// A doubted copy may hold the only good version of some page, so it stays beside the one that replaces it.
// More than that would let a node that keeps returning bad pages multiply every write.
constexpr i64 most_copies_on_a_node = 2;

}  // namespace

Rebuilder::Rebuilder(Commons& commons, Roster& roster)
    : commons_(commons),
      roster_(roster),
      thread_(posix::start_quiet_thread("farseal-rebuild", [this] { run(); })) {}

Rebuilder::~Rebuilder() {
  commons_.wake_rebuilder.raise();
  thread_.join();
}

void Rebuilder::run() {
  for (u64 lacking = 0; !commons_.stopping.wait(least_ns_between_passes);) {
    commons_.wake_rebuilder.wait_and_lower(lacking != 0 ? retry_every_ns : rest_ns);
    doubt_the_distrusted();
    lacking = survey();
    for (u64 index = 0; lacking != 0 && index < commons_.extents.size() && !commons_.stopping.wait(0);
         ++index) {
      while (prune(commons_.extents[index]) && add_copy(commons_.extents[index])) lacking_since_ns_ = 0;
    }
    report(lacking = survey());
  }
}

// One bad page says little about where the others are.
void Rebuilder::doubt_the_distrusted() {
  for (size_t node = 0; node < roster_.size(); ++node) {
    const bool distrusted = roster_[node].is_distrusted();
    if (std::exchange(doubted_[node], distrusted) || !distrusted) continue;
    posix::log("warning: memory node ", roster_[node].name(),
               " returned a page that failed its integrity check; its copies are being replaced");
    commons_.counters.unprotected_bytes.set(roster_[node].stock().copies() * extent_bytes);
    for (u64 index = 0; index < commons_.extents.size(); ++index) {
      Extent& extent = commons_.extents[index];
      const Locked locked(extent.lock);
      for (Copy& copy : extent.copies) {
        if (copy.state == State::trusted && copy.node == node) copy.state = State::doubted;
      }
    }
  }
}

u64 Rebuilder::survey() {
  u64 lacking = 0;
  for (u64 index = 0; index < commons_.extents.size(); ++index)
    lacking += prune(commons_.extents[index]) ? 1 : 0;
  commons_.counters.unprotected_bytes.set(lacking * extent_bytes);
  return lacking;
}

bool Rebuilder::prune(Extent& extent) {
  Copies dropped{};
  u64 sound = 0;
  u64 awaited = 0;
  {
    const Locked locked(extent.lock);
    if (extent.is_vacant()) return false;
    bool survives = false;
    std::array<bool, max_copies> is_leaving{};
    for (size_t index = 0; index < max_copies; ++index) {
      const Copy& copy = extent.copies[index];
      if (!copy.is_current()) continue;
      const Reach reach = roster_.reach(copy);
      survives |= reach == Reach::up;
      is_leaving[index] = reach >= Reach::absent || roster_[copy.node].is_draining();
      if (copy.state == State::trusted && !is_leaving[index]) ++(reach == Reach::up ? sound : awaited);
    }
    for (size_t index = 0; index < max_copies; ++index) {
      Copy& copy = extent.copies[index];
      const bool is_lost = is_leaving[index] && roster_[copy.node].has_lost(copy);
      if (is_leaving[index] && (sound >= commons_.replicas || (is_lost && survives)))
        roster_[copy.node].retire(copy);
      if (copy.state == State::stale) dropped[index] = std::exchange(copy, {});
    }
  }
  for (const Copy& copy : dropped) {
    if (copy.state == State::stale) roster_[copy.node].stock().give_back(copy);
  }
  return sound + awaited < commons_.replicas;
}

// A copy that is about to be dropped comes first, since it may be the only one that has not been altered.
std::optional<Copy> Rebuilder::choose_source(const Extent& extent) const {
  std::optional<Copy> trusted;
  std::optional<Copy> doubted;
  bool may_get_trusted = false;
  for (const Copy& copy : extent.copies) {
    const Reach reach = copy.is_current() ? roster_.reach(copy) : Reach::overdue;
    if (reach == Reach::up && copy.state == State::trusted && roster_[copy.node].is_draining()) return copy;
    if (reach == Reach::up) (copy.state == State::trusted ? trusted : doubted) = copy;
    may_get_trusted |= reach != Reach::overdue && copy.state == State::trusted;
  }
  return may_get_trusted ? trusted : doubted;
}

std::optional<u8> Rebuilder::choose_target(Extent& extent) {
  std::vector<u8> candidates = roster_.by_preference();
  {
    const Locked locked(extent.lock);
    if (!choose_source(extent) || std::ranges::count(extent.copies, State::none, &Copy::state) == 0)
      return std::nullopt;
    std::erase_if(candidates, [&](u8 node) {
      const auto weight = [&](i64 sum, const Copy& copy) {
        if (!copy.is_current() || copy.node != node || roster_[node].has_lost(copy)) return sum;
        return sum + (copy.state == State::trusted ? most_copies_on_a_node : 1);
      };
      return std::accumulate(extent.copies.begin(), extent.copies.end(), i64{0}, weight) >=
             most_copies_on_a_node;
    });
  }
  for (const u8 node : candidates) {
    const u64 since_ns = commons_.now_ns();
    for (u64 turns = 0; roster_[node].supply() == Member::Supply::coming && pause(turns, since_ns);) ++turns;
    if (roster_[node].supply() == Member::Supply::stocked) return node;
  }
  return std::nullopt;
}

bool Rebuilder::add_copy(Extent& extent) {
  {
    const Locked locked(extent.lock);
    if (extent.is_vacant()) return false;
    extent.is_being_rebuilt = true;
  }
  const std::optional<u8> target = choose_target(extent);
  const bool copied = target && keep_writers_out(extent) && copy_to(extent, *target);
  const Locked locked(extent.lock);
  extent.copying = extent.is_being_rebuilt = false;
  return copied;
}

bool Rebuilder::keep_writers_out(Extent& extent) {
  const u64 since_ns = commons_.now_ns();
  for (u64 turns = 0; commons_.since(since_ns) <= ticks_to_wait_for_writers * commons_.tick_ns(); ++turns) {
    {
      const Locked locked(extent.lock);
      extent.copying = true;
      if (extent.writers == 0) return true;
    }
    if (!pause(turns, since_ns)) break;
  }
  return false;
}

bool Rebuilder::copy_to(Extent& extent, u8 target) {
  const std::optional<Copy> source = [&] {
    const Locked locked(extent.lock);
    return choose_source(extent);
  }();
  if (!source || !move_bytes(*source, true)) return false;
  Member& member = roster_[target];
  std::optional<Copy> copy = member.stock().take(target);
  if (!copy) return false;
  if (!move_bytes(*copy, false)) {
    member.retire(*copy);
    member.stock().give_back(*copy);
    member.start_new_generation();
    return false;
  }
  commons_.counters.rebuilt_bytes.add(extent_bytes);
  const Locked locked(extent.lock);
  *std::ranges::find(extent.copies, State::none, &Copy::state) = *copy;  // only this thread fills places
  return true;
}

// Between the whole copy and the buffer.
bool Rebuilder::move_bytes(const Copy& copy, bool reading) {
  Member& member = roster_[copy.node];
  Port* port = nullptr;
  u64 started = 0;
  u64 finished = 0;
  u64 since_ns = commons_.now_ns();
  for (u64 turns = 0; finished < slots_per_extent && member.reach(copy) == Reach::up; ++turns) {
    port = member.port(port_index);
    if (port != nullptr && (port->generation != member.generation() || port->channel->fault() != nullptr)) {
      member.give_up_port(port_index);
      port = nullptr;
      started = finished;
    }
    if (port != nullptr) {
      if (!port->reaches(copy)) break;
      const std::optional<Remote> remote = member.locate(port_index, copy);
      for (; remote && started < slots_per_extent && started - finished < Channel::depth; ++started) {
        const u64 offset = started * secure::sealed_bytes;
        port->channel->start({0, reading, buffer_.data() + offset, secure::sealed_bytes, remote->at(offset)});
      }
      port->channel->flush();
      for (; port->channel->poll(); turns = 0) ++finished;
      if (turns == 0) since_ns = commons_.now_ns();
    }
    if (commons_.has_waited_in_vain(since_ns)) member.shun("no answer");
    if (turns != 0 && !pause(turns, commons_.now_ns())) break;
  }
  if (port != nullptr && started != finished) member.give_up_port(port_index);
  return finished == slots_per_extent;
}

// False if it is time to give up.
bool Rebuilder::pause(u64 turns, u64 since_ns) const {
  if (turns < turns_before_sleeping) sched_yield();
  return !commons_.stopping.wait(turns < turns_before_sleeping ? 0 : sleep_ns) &&
         !commons_.has_waited_in_vain(since_ns);
}

void Rebuilder::report(u64 lacking) {
  if (lacking == 0) {
    lacking_since_ns_ = 0;
    if (std::exchange(warned_, false)) posix::log("all far memory has its copies again");
    return;
  }
  if (lacking_since_ns_ == 0) lacking_since_ns_ = commons_.now_ns();
  if (commons_.since(lacking_since_ns_) < warn_after_ns || std::exchange(warned_, true)) return;
  posix::log("warning: ", lacking * extent_bytes / mib,
             " MiB of far memory is short of sound copies (--replicas ", commons_.replicas,
             "), until a node comes back or another has room");
}

}  // namespace farseal::fabric
