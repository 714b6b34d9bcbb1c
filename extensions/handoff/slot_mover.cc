#include "extensions/handoff/slot_mover.h"

#include "dilos/slot_table.h"

namespace farseal::handoff {

using fabric::Opcode;
using secure::sealed_bytes;

SlotMover::SlotMover(Platform& platform, fabric::Link& link, u64 timeout_ns)
    : platform_(platform),
      link_(link),
      queue_pair_(secure::require_queue_pair(platform, link, batch * batches)),
      patience_(secure::patience_with(platform, link, timeout_ns)),
      buffer_(platform.allocate_dma(batch * batches * sealed_bytes)) {}

std::span<u8> SlotMover::bytes_of_batch(size_t first, size_t slots) const {
  return {buffer_.data + first % (batch * batches) * sealed_bytes,
          std::min(batch, slots - first) * sealed_bytes};
}

void SlotMover::post(Opcode opcode, std::span<const dilos::Slot> slots, size_t first) {
  std::array<fabric::WorkRequest, batch> chain;
  const size_t count = std::min(batch, slots.size() - first);
  for (size_t index = 0; index < count; ++index) {
    chain[index] = {.opcode = opcode,
                    .signaled = index + 1 == count,
                    .length = sealed_bytes,
                    .local = buffer_.address + (first + index) % (batch * batches) * sealed_bytes,
                    .remote = dilos::SlotTable::remote_address(slots[first + index])};
  }
  if (!queue_pair_.post(std::span(chain).first(count))) platform_.stop(Text("the hand-off's queue is full"));
  queue_pair_.flush();
  ++outstanding_;
}

void SlotMover::await_all_but(size_t left) {
  patience_.renew();
  for (u64 turns = 0; outstanding_ > left; ++turns) {
    if (secure::poll_or_stop(platform_, link_, queue_pair_, patience_)) --outstanding_;
    platform_.relax(turns);
  }
}

void SlotMover::read(std::span<const dilos::Slot> slots, const Handle& take) {
  await_all_but(0);  // drains batches left by an earlier call that threw
  if (!slots.empty()) post(Opcode::read, slots, 0);
  for (size_t first = 0; first < slots.size(); first += batch) {
    const bool has_more = first + batch < slots.size();
    if (has_more) post(Opcode::read, slots, first + batch);
    await_all_but(has_more ? 1 : 0);
    take(first, bytes_of_batch(first, slots.size()));
  }
}

void SlotMover::write(std::span<const dilos::Slot> slots, const Handle& fill) {
  await_all_but(0);
  link_.expect_extents(slots.size() / fabric::slots_per_extent);
  for (size_t first = 0; first < slots.size(); first += batch) {
    await_all_but(batches - 1);
    fill(first, bytes_of_batch(first, slots.size()));
    post(Opcode::write, slots, first);
  }
  await_all_but(0);
}

}  // namespace farseal::handoff
