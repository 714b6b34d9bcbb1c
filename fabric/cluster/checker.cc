#include "fabric/cluster/checker.h"

#include <poll.h>

namespace farseal::fabric {
namespace {

using State = Copy::State;
using secure::sealed_bytes;

constexpr u64 shortest_sleep_ns = 20'000;
constexpr u64 ticks_to_wait_for_writers = 4;
// A slot that is being written differs from its record for a moment, so it is read again.
constexpr int readings_beside_writers = 3;

SlotSet slots_of(const std::vector<Written>& list) {
  SlotSet slots;
  for (const Written& written : list) slots[written.slot()] = true;
  return slots;
}

Copies copies_of(Extent& extent) {
  const Locked locked(extent.lock);
  return extent.copies;
}

}  // namespace

// While it is true, every current copy should match the extent's record exactly.
class [[nodiscard]] Checker::WritersKeptOut {
 public:
  WritersKeptOut(const Checker& checker, Extent& extent) : extent_(extent) {
    const SharedState& shared = checker.shared_;
    const u64 since_ns = shared.now_ns();
    for (u64 turns = 0; shared.since(since_ns) <= ticks_to_wait_for_writers * shared.tick_ns(); ++turns) {
      {
        const Locked locked(extent.lock);
        extent.copying = true;
        are_out_ = extent.writers == 0;
      }
      if (are_out_ || !checker.pause(turns, since_ns)) break;
    }
  }
  ~WritersKeptOut() {
    const Locked locked(extent_.lock);
    extent_.copying = false;
  }
  WritersKeptOut(const WritersKeptOut&) = delete;
  WritersKeptOut& operator=(const WritersKeptOut&) = delete;
  explicit operator bool() const { return are_out_; }

 private:
  Extent& extent_;
  bool are_out_ = false;
};

std::vector<Written> Checker::written_in(Extent& extent, const SlotSet& slots) const {
  std::vector<Written> list;
  list.reserve(slots.count() + Contents::pieces_per_slot);
  for (size_t slot = 0; slot < slots_per_extent; ++slot) {
    if (!slots[slot]) continue;
    // Faults spin on this lock, so nothing is allocated under it.
    if (list.capacity() - list.size() < Contents::pieces_per_slot) list.reserve(2 * list.capacity());
    const Locked locked(extent.lock);
    extent.contents.list(slot, list);
  }
  return list;
}

bool Checker::is_good(const Written& written) {
  const std::span<const u8> bytes = fetched_.bytes().subspan(written.offset, written.length);
  if (written.digest != 0) return shared_.providers.digester()(bytes) == written.digest;
  return written.seal.key_serial == 0 || !shared_.providers.fails_to_open(written.seal, bytes.data());
}

bool Checker::find_bad(Extent& extent, const Copy& copy, SlotSet& slots) {
  if (!move_slots(copy, slots, true)) return false;
  for (const Written& written : written_in(extent, std::exchange(slots, {}))) {
    if (!is_good(written)) slots[written.slot()] = true;
  }
  return true;
}

size_t Checker::check(Extent& extent, size_t place) {
  const Copy copy = copies_of(extent)[place];
  if (!copy.is_current() || roster_.reach(copy) != Reach::up) return 0;
  SlotSet suspects = slots_of(written_in(extent, ~SlotSet()));
  const size_t count = suspects.count();
  for (int reading = 0; reading < readings_beside_writers && suspects.any(); ++reading) {
    if (find_bad(extent, copy, suspects)) continue;
    if (reading != 0) doubt_until_checked(extent, place);
    return 0;
  }
  const bool seems_bad = suspects.any();
  {
    const Locked locked(extent.lock);
    suspects |= extent.contents.ruined;  // in case a node has stopped spoiling them
  }
  if (suspects.any() && !mend(extent, place, suspects)) {
    if (seems_bad) doubt_until_checked(extent, place);
    return count;
  }
  const Locked locked(extent.lock);
  // A page that the pager has reported meanwhile may have gone bad after it was read here.
  if (Copy& checked = extent.copies[place]; checked.is_current() && checked.reports == copy.reports) {
    checked.state = State::trusted;
    checked.is_unchecked = checked.is_beyond_repair = false;
  }
  return count;
}

// Its node is not blamed yet, since a page that is being written seems bad too.
void Checker::doubt_until_checked(Extent& extent, size_t place) {
  const Locked locked(extent.lock);
  Copy& copy = extent.copies[place];
  if (copy.state != State::trusted) return;
  copy.state = State::doubted;
  copy.is_unchecked = true;
  shared_.wake_rebuilder.raise();
}

// Writers are kept out.
Checker::Findings Checker::gather(Extent& extent, const SlotSet& slots, Sources sources) {
  const Copies copies = copies_of(extent);
  const std::vector<Written> all = written_in(extent, slots);
  std::vector<Written> lacking = all;
  Findings findings;
  findings.lacking = findings.written = slots_of(all);

  // A source that stays is best, since reading it also checks it.
  std::array<std::pair<int, size_t>, max_copies> order;
  for (size_t place = 0; place < max_copies; ++place) {
    const Copy& copy = copies[place];
    const bool is_quick = (copy.is_current() || copy.is_behind()) && roster_.reach(copy) == Reach::up;
    order[place] = {!is_quick                      ? 3
                    : copy.state != State::trusted ? 2
                                                   : roster_[copy.node].is_draining(),
                    place};
  }
  std::ranges::sort(order);

  for (const auto& [rank, place] : order) {
    const Copy& copy = copies[place];
    if (!copy.is_current() && !copy.is_behind()) continue;
    const bool reads_all =
        sources == Sources::every_copy && copy.is_current() && roster_.reach(copy) == Reach::up;
    const SlotSet wanted = reads_all ? findings.written : findings.lacking;
    if (!move_slots(copy, wanted, true, findings.lacking.any())) {
      findings.is_final &= roster_.reach(copy) == Reach::overdue;
      continue;
    }
    if (copy.is_behind()) {
      // Only a digest can show that part of a slot which missed a write is still current.
      std::erase_if(lacking, [&](const Written& written) {
        if ((copy.missed[written.slot()] && written.digest == 0) || !is_good(written)) return false;
        std::memcpy(merged_.data() + written.offset, fetched_.data() + written.offset, written.length);
        return true;
      });
      findings.lacking = slots_of(lacking);
      continue;
    }
    findings.has_source = true;
    findings.read[place] = wanted;
    std::vector<u32> good_offsets;
    for (const Written& written : all) {
      if (!wanted[written.slot()]) continue;
      if (is_good(written)) {
        good_offsets.push_back(written.offset);
      } else {
        findings.bad[place][written.slot()] = true;
      }
    }
    std::erase_if(lacking, [&](const Written& written) {
      std::memcpy(merged_.data() + written.offset, fetched_.data() + written.offset, written.length);
      return std::ranges::binary_search(good_offsets, written.offset);
    });
    findings.lacking = slots_of(lacking);
  }
  findings.is_final = findings.has_source && (findings.is_final || findings.lacking.none());
  blame(extent, copies, findings);
  return findings;
}

// A slot that was ruined before has been copied as it was, so its present holders are not to blame.
void Checker::blame(Extent& extent, const Copies& copies, const Findings& findings) {
  const Locked locked(extent.lock);
  Contents& contents = extent.contents;
  if (contents.ruined.none()) contents.culprits = 0;
  for (size_t place = 0; place < max_copies; ++place) {
    const SlotSet spoiled = findings.bad[place] & ~contents.ruined;
    if (spoiled.none()) continue;
    Member& member = roster_[copies[place].node];
    if (extent.copies[place].is_current() && extent.copies[place].doubt()) member.doubt_all_copies();
    member.note_bad_page();
    if ((spoiled & findings.lacking).none() || !findings.is_final) continue;
    contents.culprits |= u64{1} << copies[place].node;
    member.keep_name();
  }
  if (!findings.is_final) return;
  shared_.counters.ruined_pages.add((findings.lacking & ~contents.ruined).count());
  contents.ruined = (contents.ruined & ~findings.written) | findings.lacking;
}

// Repairs those slots in every copy. True if the copy at `place` is then as good as any can be.
bool Checker::mend(Extent& extent, size_t place, const SlotSet& slots) {
  const WritersKeptOut alone(*this, extent);
  if (!alone) return false;
  const Findings findings = gather(extent, slots, Sources::every_copy);
  bool is_mended = findings.is_final && findings.read[place] == findings.written;
  for (size_t other = 0; other < max_copies; ++other) {
    const SlotSet repairable = findings.bad[other] & ~findings.lacking;
    if (repairable.any() && !repair(extent, other, repairable) && other == place) is_mended = false;
  }
  return is_mended;
}

// From `merged_`, while writers are kept out.
bool Checker::repair(Extent& extent, size_t place, const SlotSet& slots) {
  const Copy copy = copies_of(extent)[place];
  SlotSet still_bad = slots;
  const bool answered =
      copy.room.is_shared || (move_slots(copy, slots, false) && find_bad(extent, copy, still_bad));
  shared_.counters.repaired_pages.add(answered ? slots.count() - still_bad.count() : 0);
  const Locked locked(extent.lock);
  Copy& repaired = extent.copies[place];
  if (!answered || still_bad != slots) ++extent.revision;
  if (still_bad.any() && repaired.is_current()) repaired.state = State::doubted;
  repaired.is_beyond_repair |= answered && still_bad.any();
  return still_bad.none();
}

bool Checker::add_copy(Extent& extent, u8 target) {
  const WritersKeptOut alone(*this, extent);
  if (!alone) return false;
  const Findings findings = gather(extent, ~SlotSet(), Sources::as_few_as_will_do);
  Member& member = roster_[target];
  std::optional<Copy> copy = findings.is_final ? member.free_rooms().take(target) : std::nullopt;
  if (!copy) return false;
  if (!move_slots(*copy, findings.written, false)) {
    member.retire(*copy);
    member.free_rooms().give_back(*copy);
    return false;
  }
  shared_.counters.rebuilt_bytes.add(extent_bytes);
  const Locked locked(extent.lock);
  const size_t new_place =
      std::ranges::find(extent.copies, State::none, &Copy::state) - extent.copies.begin();
  extent.copies[new_place] = *copy;  // only this thread fills places
  ++extent.revision;
  for (size_t place = 0; place < max_copies; ++place) {
    Copy& each = extent.copies[place];
    const bool is_unread = findings.read[place] != findings.written && each.state == State::trusted;
    if (!is_unread || (roster_.reach(each) != Reach::up && place != new_place)) continue;
    each.state = State::doubted;
    each.is_unchecked = true;
  }
  return true;
}

void Checker::catch_up(Extent& extent, size_t place) {
  Copy copy = copies_of(extent)[place];
  Member& member = roster_[copy.node];
  if (!copy.is_behind() || member.reach(copy) != Reach::up) return;
  // A write that was abandoned on its way must not land after these.
  if (member.generation() == copy.generation) member.start_new_generation();
  if (member.open_generation() <= copy.generation) return;

  const WritersKeptOut alone(*this, extent);
  if (!alone) return;
  copy = copies_of(extent)[place];
  const Findings findings = gather(extent, copy.missed, Sources::as_few_as_will_do);
  if (!findings.is_final) return;
  const bool has_caught_up = move_slots(copy, findings.written, false);
  const Locked locked(extent.lock);
  Copy& caught = extent.copies[place];
  if (!has_caught_up) return member.retire(caught, State::behind);
  shared_.counters.rebuilt_bytes.add(findings.written.count() * sealed_bytes);
  caught.state = State::doubted;
  caught.is_unchecked = true;
  caught.missed.reset();
  ++extent.revision;
}

// Reads go to `fetched_`, and writes come from `merged_`.
bool Checker::move_slots(const Copy& copy, const SlotSet& slots, bool reading, bool waits_if_slow) {
  Member& member = roster_[copy.node];
  const auto may_go_on = [&] {
    const Reach reach = member.reach(copy);
    return reach == Reach::up || (reach == Reach::slow && waits_if_slow);
  };
  std::vector<u64> offsets;
  for (size_t slot = 0; slot < slots_per_extent; ++slot) {
    if (slots[slot]) offsets.push_back(slot * sealed_bytes);
  }
  if (offsets.empty()) return may_go_on();

  u8* buffer = (reading ? fetched_ : merged_).data();
  Port* port = nullptr;
  size_t started = 0;
  size_t finished = 0;
  u64 since_ns = shared_.now_ns();
  for (u64 turns = 0; finished < offsets.size() && may_go_on(); ++turns) {
    port = member.port(port_index);
    if (port != nullptr &&
        (port->generation != member.open_generation() || port->channel->fault() != nullptr)) {
      member.give_up_port(port_index);
      port = nullptr;
      if (!reading && started != finished) break;
      started = finished;
    }
    if (port != nullptr) {
      if (!port->reaches(copy)) break;
      const std::optional<Remote> remote = member.locate(port_index, copy);
      for (; remote && started < offsets.size() && started - finished < Channel::depth; ++started)
        port->channel->start(
            {0, reading, buffer + offsets[started], sealed_bytes, remote->at(offsets[started])});
      port->channel->flush();
      for (; port->channel->poll(); turns = 0) ++finished;
      if (turns == 0) since_ns = shared_.now_ns();
    }
    if (shared_.replicas > 1 && shared_.since(since_ns) > shared_.longest_lag_ns()) member.call_slow();
    const int descriptor = started != finished && port != nullptr ? port->channel->descriptor() : -1;
    if (turns != 0 && !pause(turns, since_ns, descriptor)) break;
  }
  if (started == finished) return finished == offsets.size();
  if (port != nullptr) member.give_up_port(port_index);
  // A write that is still on its way must not land after one of the program's.
  if (!reading) member.start_new_generation();
  return false;
}

// Sleeps lengthen, so that many programs which wait for one busy node do not keep it from the CPU.
bool Checker::pause(u64 turns, u64 since_ns, int descriptor) const {
  const u64 sleep_ns = std::min(shortest_sleep_ns << std::min<u64>(turns / 2, 16), shared_.tick_ns() / 2);
  const timespec longest{0, static_cast<long>(sleep_ns)};
  std::array<pollfd, 2> watched{{{shared_.stopping.descriptor(), POLLIN, 0}, {descriptor, POLLIN, 0}}};
  ppoll(watched.data(), watched.size(), &longest, nullptr);
  return watched[0].revents == 0 && shared_.since(since_ns) <= shared_.timeout_ns;
}

}  // namespace farseal::fabric
