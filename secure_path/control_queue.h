// Rare requests to the RNIC that are waited for on the spot: keys, extents, and single offloaded pages.
#pragma once

#include "base/patience.h"
#include "base/platform.h"
#include "base/spin_lock.h"
#include "crypto/page_format.h"
#include "fabric/queue_pair.h"

namespace farseal::secure {

// Any failure stops the program.
class ControlQueue {
 public:
  ControlQueue(Platform& platform, fabric::Link& link, u64 timeout_ns);

  void load_key(u32 key, std::span<const u8> raw, Cipher cipher);
  void drop_key(u32 key);
  void release_extent(u64 remote);

  // Seal or open one page in the RNIC by way of the node's first slot, so only while no page lives there.
  void seal(u32 key, Tweak tweak, const u8* page, u8* sealed);
  [[nodiscard]] bool open(u32 key, Tweak tweak, const u8* sealed, u8* page);

  // True if the RNIC makes the known answer, opens it, and rejects it once damaged.
  [[nodiscard]] bool passes_known_answer_test(Cipher cipher);

 private:
  void move_bytes(fabric::Opcode opcode);
  void offload(fabric::Opcode opcode, u32 key, Tweak tweak);
  void execute(std::span<const fabric::WorkRequest> chain);

  Platform& platform_;
  fabric::Link& link_;
  fabric::QueuePair& queue_pair_;
  fabric::ContextId context_ = fabric::no_context;  // until it is needed, since not every link has any
  DmaBuffer buffer_;
  Patience patience_;
  SpinLock executing_;
};

}  // namespace farseal::secure
