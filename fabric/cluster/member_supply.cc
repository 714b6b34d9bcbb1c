// How a member's thread takes memory from its node, and gives it back.
#include "fabric/cluster/member.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

using wire::Shortage;

constexpr u64 extents_in_a_static_grant = 64;

}  // namespace

void Member::open_allocator(const posix::Deadline& in_time) {
  if (!allocator_ && !verified_ && shared_.allocation != Allocation::fixed && session_) {
    allocator_.emplace(*session_, wire::Open{paging_chunk_bytes, shared_.channels}, shared_.allocation,
                       capabilities());
  }
  if (allocator_ && !allocator_->open(in_time)) allocator_.reset();
}

// Grants stand in for chunks on a node that has none, or has run out of windows.
Shortage Member::acquire(u64 count) {
  if (allocator_) {
    const Allocator::Supply supply = allocator_->allocate(count, deadline());
    for (const wire::Chunk& chunk : supply.chunks) free_rooms_.add({chunk.address, chunk.key, chunk.handle});
    for (const wire::Chunk& chunk : supply.chunks) {
      for (u32 index = 0; chunk.key == 0 && index < ports_.size(); ++index) fetch_key(index, chunk.handle);
    }
    if (!supply.chunks.empty()) return Shortage::none;
    if (supply.shortage != Shortage::registration) return supply.shortage;
  }
  const bool is_static = shared_.allocation == Allocation::fixed;
  const wire::Grant grant = session_->ask(
      {paging_chunk_bytes, is_static ? extents_in_a_static_grant : wire::units_to_ask(free_rooms_.copies())},
      deadline());
  for (u64 offset = grant.bytes; offset > 0;)
    free_rooms_.add({grant.address + (offset -= paging_chunk_bytes), grant.key});
  return grant.shortage;
}

void Member::fetch_rooms() {
  if (!free_rooms_.has_any() && wants_rooms_since_ns_ != 0) {
    const u64 waits = shared_.extents.waits();
    const Shortage shortage = acquire(std::max<u64>(wanted_rooms_, 1));
    hear();
    if (shortage_.exchange(shortage) != shortage) shared_.wake_keeper.raise();
    waits_at_shortage_ = waits;
    // It is then asked again after each heartbeat.
    if (may_pass(shortage)) return;
  }
  wants_rooms_since_ns_ = 0;
  shared_.wake_keeper.raise();
  if (shared_.counters.unprotected_bytes.get() != 0) shared_.wake_rebuilder.raise();
}

void Member::free_surplus() {
  if (!allocator_) return;
  const std::vector<wire::Handle> handles = free_rooms_.take_chunks(kept_rooms_);
  if (handles.empty()) return;
  for (Port& port : ports_) {
    for (size_t index = 0; port.keys.exists() && index < handles.size(); ++index)
      port.keys.set(handles[index], 0);
  }
  // A slice at a time, since the node zeroes each chunk and must not seem silent meanwhile.
  constexpr size_t slice = 32;
  std::span<const wire::Handle> rest = handles;
  try {
    for (; !rest.empty(); hear()) {
      const size_t count = std::min(slice, rest.size());
      allocator_->free(std::exchange(rest, rest.subspan(count)).first(count), deadline());
    }
  } catch (const std::exception&) {
    allocator_->disown(rest);
    throw;
  }
  shortage_ = Shortage::none;
}

// One step, since a large holder's list takes longer than the timeout. True if there are more.
bool Member::settle_doubts() {
  if (!allocator_ || !allocator_->is_in_doubt()) return false;
  allocator_->settle_some(deadline());
  hear();
  return true;
}

bool Member::run_errand(const Errand& errand) {
  std::unique_lock lock(errand_mutex_);
  errand_ = &errand;
  errand_succeeded_ = false;
  wake_.raise();
  errand_taken_.wait_for(lock, std::chrono::nanoseconds(shared_.timeout_ns / 2),
                         [this] { return errand_ == nullptr; });
  errand_ = nullptr;
  return errand_succeeded_;
}

void Member::do_errand() {
  const std::lock_guard lock(errand_mutex_);
  const Errand* errand = std::exchange(errand_, nullptr);
  if (errand == nullptr) return;
  errand_taken_.notify_one();
  if (!allocator_) return;
  (*errand)(*allocator_, deadline());
  errand_succeeded_ = true;
  hear();
}

void Member::fetch_key(u32 index, wire::Handle handle) {
  Port& port = ports_[index];
  if (port.state.load(std::memory_order_acquire) == Port::State::ready && port.generation == generation() &&
      port.keys.exists() && allocator_ && allocator_->holds(handle)) {
    port.keys.set(handle, allocator_->bind(handle, index, deadline()));
  }
}

void Member::fetch_wanted_keys() {
  for (u32 index = 0; index < ports_.size(); ++index) {
    if (const wire::Handle handle = ports_[index].wants_key_for.exchange(0)) fetch_key(index, handle);
  }
}

// Only a NIC's known-answer test needs it, while that channel is being connected.
Remote Member::scratch_on(u32 channel) {
  for (const posix::Deadline in_time = deadline(); !scratch_;) {
    if (const std::optional<Copy> copy = free_rooms_.take(number_)) {
      scratch_ = copy->room;
      free_rooms_.uncount_copy();
    } else if (const Shortage shortage = acquire(1); shortage != Shortage::none) {
      if (shortage != Shortage::later || in_time.left_ms() == 0 || shared_.stopping.wait(shared_.tick_ns()))
        posix::fail("it is full");
    }
  }
  const bool is_chunk = scratch_->handle != 0 && allocator_;
  return {scratch_->address,
          is_chunk ? allocator_->bind(scratch_->handle, channel, deadline()) : scratch_->key};
}

}  // namespace farseal::fabric
