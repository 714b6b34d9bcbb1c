#include "dilos/resident_set.h"

namespace farseal::dilos {
namespace {

// Lanes that have stopped faulting keep at most this share of the cap from the others.
constexpr u32 cells_per_cell_in_lanes = 128;

}  // namespace

ResidentSet::ResidentSet(Platform& platform, u32 capacity, size_t lanes, MakePolicy& make_policy,
                         Counters& counters)
    : counters_(counters),
      capacity_(capacity),
      lane_count_(lanes),
      cells_(platform),
      policy_(make_policy(platform, capacity)),
      highest_wanted_(capacity),
      free_count_(capacity),
      clock_(capacity) {
  set_capacity(capacity);
}

void ResidentSet::grow_to(u32 capacity) {
  const Locked locked(lock_);
  highest_wanted_ = capacity;
  set_capacity(capacity);
}

bool ResidentSet::shrink_towards(u32 capacity, u64 most) {
  const Locked locked(lock_);
  highest_wanted_ = capacity;
  const auto taken = static_cast<u32>(std::min<u64>({most, free_cells(), this->capacity() - capacity}));
  if (taken != 0) set_capacity(this->capacity() - taken);
  return taken != 0;
}

void ResidentSet::set_capacity(u32 capacity) {
  counters_.cap_bytes.set(u64{capacity} * page_bytes);
  free_count_.store(free_cells() + capacity - capacity_.exchange(capacity), std::memory_order_relaxed);
  cells_per_lane_ =
      std::clamp<size_t>(capacity / cells_per_cell_in_lanes / lane_count_, 1, most_cells_per_lane);
  policy_.fit_to(capacity);
  clock_.fit_to(capacity);
}

std::optional<CellNumber> ResidentSet::take(size_t lane_number, PageNumber page, const Admission& admission) {
  Lane& lane = lanes_[lane_number];
  std::optional<CellNumber> cell = [&] {
    const Locked lane_locked(lane.lock);
    return take_from(lane, page, admission);
  }();
  if (!cell && free_cells() != 0) {
    const Locked locked(lock_);
    const Locked lane_locked(lane.lock);
    if (lane.taken == lane.count) {
      read_log(lane);
      lane.logged = lane.taken = 0;
      lane.count = static_cast<u8>(std::min<size_t>(cells_per_lane_, free_cells()));
      for (Taken& entry : std::span(lane.entries).first(lane.count)) entry.cell = pop_free();
      clock_.advance(lane.count);
    }
    cell = take_from(lane, page, admission);
  }
  if (cell) counters_.local_bytes.on(lane_number).add(page_bytes);
  return cell;
}

std::optional<CellNumber> ResidentSet::take_from(Lane& lane, PageNumber page, const Admission& admission) {
  if (lane.taken == lane.count) return std::nullopt;
  Taken& entry = lane.entries[lane.taken++];
  entry.admission = admission;
  cells_[entry.cell] = page;
  return entry.cell;
}

std::optional<CellNumber> ResidentSet::take_shared(PageNumber page) {
  const Locked locked(lock_);
  if (free_cells() == 0) return std::nullopt;
  const CellNumber cell = pop_free();
  cells_[cell] = page;
  policy_.admit(cell, {});
  clock_.advance(1);
  counters_.local_bytes.on(0).add(page_bytes);
  return cell;
}

void ResidentSet::rename(CellNumber cell, PageNumber page) {
  const Locked locked(lock_);
  cells_[cell] = page;
}

void ResidentSet::gather() {
  const Locked locked(lock_);
  for (Lane& lane : std::span(lanes_).first(lane_count_)) {
    const Locked lane_locked(lane.lock);
    while (lane.count > lane.taken) push_free(lane.entries[--lane.count].cell);
  }
}

void ResidentSet::choose(size_t wanted, Candidates& candidates) {
  const Locked locked(lock_);
  read_logs();
  policy_.choose(wanted, candidates);
}

void ResidentSet::keep(CellNumber cell, u8 note) {
  const Locked locked(lock_);
  policy_.admit(cell, {.cause = Admission::Cause::kept, .note = note});
}

void ResidentSet::free_chosen(std::span<const CellNumber> cells) {
  const Locked locked(lock_);
  free(cells);
}

void ResidentSet::free_unchosen(std::span<const CellNumber> cells) {
  const Locked locked(lock_);
  read_logs();
  for (const CellNumber cell : cells) policy_.remove(cell);
  free(cells);
}

void ResidentSet::read_log(Lane& lane) {
  for (; lane.logged < lane.taken; ++lane.logged)
    policy_.admit(lane.entries[lane.logged].cell, lane.entries[lane.logged].admission);
}

void ResidentSet::read_logs() {
  for (Lane& lane : std::span(lanes_).first(lane_count_)) {
    const Locked lane_locked(lane.lock);
    read_log(lane);
  }
}

CellNumber ResidentSet::pop_free() {
  free_count_.store(free_cells() - 1, std::memory_order_relaxed);
  CellNumber& first = first_free_[first_free_[0] != 0 ? 0 : 1];
  if (first == 0) return ++highest_used_;
  return std::exchange(first, static_cast<CellNumber>(cells_[first]));
}

void ResidentSet::push_free(CellNumber cell) {
  cells_[cell] = std::exchange(first_free_[cell > highest_wanted_ ? 1 : 0], cell);
  free_count_.store(free_cells() + 1, std::memory_order_relaxed);
}

// In reverse, so that they are taken again in this order and neighbours in a queue stay neighbours in memory.
void ResidentSet::free(std::span<const CellNumber> cells) {
  counters_.earlier_peak_local_bytes.set(counters_.peak_local_bytes());
  counters_.local_bytes.subtract(cells.size() * page_bytes);
  for (size_t left = cells.size(); left > 0; --left) push_free(cells[left - 1]);
}

}  // namespace farseal::dilos
