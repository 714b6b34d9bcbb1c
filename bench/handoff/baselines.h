// A region's pages moved without delegation, by the same mover and the same batches as a closure's.
#pragma once

#include "base/posix/socket.h"
#include "extensions/handoff/region.h"

namespace farseal::bench {

class Baseline {
 public:
  enum class Kind : u8 {
    plain,    // the sealed bytes as they are, unchecked
    channel,  // opened, sent under AES-GCM, and sealed again
  };

  // The source is all far. The connection and its key are ready beforehand, which favours the baselines.
  explicit Baseline(handoff::Region& source);

  // One thread each. The region is waiting, and only its slots are filled.
  void send(Kind kind);
  void receive(Kind kind, handoff::Region& region);

 private:
  handoff::Region& source_;
  std::vector<dilos::Slot> slots_;
  std::vector<secure::Epoch> epochs_;
  secure::PageKey channel_key_;
  posix::Descriptor sending_;
  posix::Descriptor receiving_;
};

}  // namespace farseal::bench
