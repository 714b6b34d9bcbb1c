// Remote blocks that the node can neither read nor change unnoticed. They are sealed a page at a time, and
// the caller's bytes are copied to and from local frames that hold whole, verified pages.
#pragma once

#include "fabric/blocks/block_sealer.h"
#include "fabric/blocks/remote_memory.h"

namespace farseal::fabric {

// The methods behave as RemoteMemory's do. A write takes effect when its page is sealed. If sending the page
// fails, the next transfer first sends the same ciphertext again, so a failed write damages no page.
class SealedBlocks {
 public:
  using Access = RemoteMemory::Access;

  SealedBlocks(const RemoteMemory::Settings& memory, const BlockSealer::Settings& sealing);

  u64 allocate(u64 bytes);
  void free(u64 block);
  // After a failure, a prefix of the accesses has been done, and the rest have had no effect.
  void transfer(std::span<const Access> accesses);

 private:
  struct Block {
    u64 bytes;
    std::vector<PageSeal> seals;
  };

  // A frame keeps its page after the transfer, so a later partial write to that page needs no fetch.
  struct Frame {
    u64 block = 0;  // 0 for none
    u64 page = 0;
    PageSeal* seal = nullptr;
    u64 batch = 0;            // the last batch that used the frame
    bool is_current = false;  // `plain` holds the page version that `seal` records
    bool must_fetch = false;  // `batch` must fetch the page before it copies the frame's pieces
    bool is_changed = false;  // `batch` has written to `plain`, and not yet sealed it
    bool is_unsent = false;   // the node may lack `sealed`
    u8* plain = nullptr;
    u8* sealed = nullptr;
  };

  // The part of an access that lies in one page.
  struct Piece {
    Frame* frame;
    u64 offset;
    std::span<u8> bytes;
    bool writing;
  };

  void start_batch();
  Frame* frame_for(u64 block, u64 page);
  bool add_to_batch(const Access& part);
  void run_batch();
  void copy_and_seal(std::span<const Piece> pieces);
  void exchange(bool fetching);
  void open_fetched();

  std::mutex mutex_;
  BlockSealer sealer_;
  RemoteMemory memory_;
  std::unordered_map<u64, Block> blocks_;

  // A batch is a group of pieces that are transferred in the same round trips. It has at most one page in
  // each frame.
  std::array<Frame, Channel::depth> frames_{};
  posix::Mapping buffers_ = posix::Mapping::anonymous(frames_.size() * (page_bytes + secure::staging_bytes));
  std::vector<Piece> pieces_;
  u64 batch_ = 0;
};

}  // namespace farseal::fabric
