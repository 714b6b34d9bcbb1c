// Moves sealed slots between a memory node and local memory without opening them, a batch at a time.
#pragma once

#include <functional>

#include "dilos/side_table.h"
#include "secure_path/offload.h"

namespace farseal::handoff {

// A failure of the memory node stops the program, as it does in a page fault. Callbacks' exceptions
// propagate.
class SlotMover {
 public:
  // `bytes` holds one batch of slots back to back, starting with `slots[first]`.
  using Handle = std::function<void(size_t first, std::span<u8> bytes)>;

  SlotMover(Platform& platform, fabric::Link& link, u64 timeout_ns);

  void read(std::span<const dilos::Slot> slots, const Handle& take);
  void write(std::span<const dilos::Slot> slots, const Handle& fill);

 private:
  static constexpr size_t batch = 32;
  static constexpr size_t batches = 4;

  std::span<u8> bytes_of_batch(size_t first, size_t slots) const;
  void post(fabric::Opcode opcode, std::span<const dilos::Slot> slots, size_t first);
  void await_all_but(size_t left);

  Platform& platform_;
  fabric::Link& link_;
  fabric::QueuePair& queue_pair_;
  Patience patience_;
  DmaBuffer buffer_;
  size_t outstanding_ = 0;
};

}  // namespace farseal::handoff
