// Moves sealed slots between a memory node and local memory as they are, a batch at a time.
#pragma once

#include <functional>

#include "dilos/side_table.h"
#include "secure_path/offload.h"

namespace farseal::handoff {

// A failure of the node stops the program, as it would for a page. What a callback throws is passed on.
class SlotMover {
 public:
  // `bytes` has the slots one after another, from the one at `first` in the list.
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
