#include "unikernel/net/node_chunks.h"

#include "dilos/remote_reserve.h"
#include "fabric/extent_size.h"
#include "fabric/wire/tenant.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

constexpr size_t buffer_bytes = 4 * kib;
constexpr u64 rest_ns = 50 * ns_per_millisecond;

void trigger(NodeLine& line, const wire::Handle& message) {
  line.send({wire::Operation::send, 0, 0, sizeof(message), 0}, wire::bytes_of(message));
  pump_network();
}

}  // namespace

NodeChunks::NodeChunks(Platform& platform, NodeSession& session)
    : session_(session),
      allocating_(session, wire::allocating_channel, buffer_bytes),
      freeing_(session, wire::freeing_channel, buffer_bytes),
      extents_(platform),
      spares_(platform),
      held_(platform) {}

void NodeChunks::advance() {
  session_.advance();
  if (std::exchange(generation_, session_.generation()) != session_.generation() && was_used_) {
    survey_.emplace();
    stray_count_ = 0;
  }
  if (const std::optional<wire::Listing> listing = session_.take_listing()) note_strays(*listing);

  const u64 reserve_bytes = dilos::bytes_to_reserve(shared_block().status.counters);
  const u64 reserve = round_up(reserve_bytes, fabric::extent_bytes) / fabric::extent_bytes;
  if (was_used_ && allocating_.open()) allocate(reserve);
  if (was_used_ && freeing_.open()) free_surplus(reserve);

  // A chunk that is on its way in either direction would look like a stray.
  const bool is_quiet =
      allocating_.is_open() && freeing_.is_open() && allocating_.outstanding() + freeing_.outstanding() == 0;
  if (survey_ && stray_count_ == 0 && is_quiet && !session_.awaits_listing()) session_.ask(*survey_);
}

void NodeChunks::note_strays(const wire::Listing& listing) {
  if (const char* fault = wire::fault_in(listing, *survey_)) return session_.fail(Text(fault));
  for (const wire::Handle handle : listing.handles) {
    const wire::Handle* known = held_.find(handle >> wire::tag_bits);
    if (handle != 0 && (known == nullptr || *known != handle)) strays_[stray_count_++] = handle;
  }
  survey_->from = listing.next;
  if (listing.next == 0) survey_.reset();
}

void NodeChunks::allocate(u64 reserve) {
  if (allocating_.outstanding() == 0) {
    if (spare_count_ >= std::max<u64>(reserve, 1) || (is_short_ && monotonic_ns() < rest_until_ns_) ||
        session_.awaits_listing())
      return;
    asked_in_need_ = is_awaited_ && freeing_.outstanding() == 0 && !is_in_doubt();
    return trigger(allocating_, 0);
  }
  wire::Chunk chunk{};
  if (!allocating_.receive(wire::writable_bytes_of(chunk))) return;
  is_short_ = chunk.handle == 0;
  if (!is_short_) {
    spares_[spare_count_++] = {chunk.address, chunk.key, chunk.handle};
    held_[chunk.handle >> wire::tag_bits] = chunk.handle;
  }
  rest_until_ns_ = monotonic_ns() + rest_ns;
  if (!is_short_ || !asked_in_need_ || !is_awaited_ || spare_count_ != 0) return;
  session_.note_trouble(Text(": it", describe(chunk.shortage)), !wire::may_pass(chunk.shortage));
}

void NodeChunks::free_surplus(u64 reserve) {
  if (freeing_.outstanding() != 0 && !freeing_.receive({})) return;
  if (stray_count_ != 0) return trigger(freeing_, strays_[--stray_count_]);
  // One more, since the reserve shrinks just before a write takes from it.
  if (spare_count_ <= reserve + 1 || session_.awaits_listing()) return;
  const wire::Handle handle = spares_[--spare_count_].handle;
  held_[handle >> wire::tag_bits] = 0;
  trigger(freeing_, handle);
}

std::optional<NodeChunks::Place> NodeChunks::locate(u64 remote) {
  Place& extent = extents_[remote / fabric::extent_bytes];
  if (extent.handle == 0) {
    was_used_ = true;
    is_awaited_ = spare_count_ == 0;
    if (is_awaited_) return std::nullopt;
    extent = spares_[--spare_count_];
  }
  return Place{extent.address + remote % fabric::extent_bytes, extent.key, extent.handle};
}

void NodeChunks::release(u64 remote) {
  Place& extent = extents_[remote / fabric::extent_bytes];
  if (extent.handle != 0) spares_[spare_count_++] = std::exchange(extent, {});
}

}  // namespace farseal::kernel
