// A block device in sealed far memory. Block N lives in slot N, and its version never leaves this process, so
// a block that is altered, moved or rolled back fails its check. docs/disk.md has the rules.
#pragma once

#include <deque>
#include <functional>

#include "base/posix/mapping.h"
#include "disk/error_log.h"
#include "disk/range_lock.h"
#include "disk/shared_queue.h"
#include "linux/attachment.h"
#include "linux/process_platform.h"

namespace farseal::disk {

// Any thread may call any method. A request lies within the disk, at any alignment, and gives 0, EIO or
// ENOSPC. A failure is logged with its cause, and spoils no block beyond the request's. No request allocates.
class SealedDisk {
 public:
  // Is asked, with the cause, whenever a read is about to fail though a node may yet return with the block.
  // If it gives true, which it does after a pause, the read is tried again.
  using Insistence = std::function<bool(const Text& cause)>;

  // Throws if an option is bad, or the nodes cannot hold that many bytes.
  SealedDisk(const launch::Options& options, u64 bytes, Insistence insists);

  u64 bytes() const { return block_count_ * page_bytes; }
  launch::SharedBlock& block() const { return attachment_.block(); }

  [[nodiscard]] int read(u64 offset, std::span<u8> into);
  [[nodiscard]] int write(u64 offset, std::span<const u8> from);
  // The range then reads as zeros, and the extents that it has emptied go back to the nodes.
  [[nodiscard]] int discard(u64 offset, u64 length);

  struct Run {
    u64 end;
    bool is_written;
  };
  // How far from `offset` the blocks are all written or all zeros. It never passes `limit`, since nbdkit
  // aborts for a run of 4 GiB.
  Run run_from(u64 offset, u64 limit);

 private:
  // Starts as zero bytes. The range lock guards it.
  struct Block {
    static constexpr u64 unwritten = 0;
    static constexpr u64 lost = 1;  // its last write failed, and may or may not have reached a node

    u64 version : 56;
    u64 epoch : 8;

    bool is_sealed() const { return version > lost; }
  };

  static constexpr size_t blocks_per_batch = 64;

  // These need the blocks' lock.
  int read_blocks(u64 first, u64 count, u8* into);
  int fetch(std::span<Transfer> transfers);
  int write_blocks(u64 first, u64 count, const u8* from);
  // Null `from` is zeros.
  int change_within_block(u64 offset, u64 length, const u8* from);
  void replace(u64 number, Block next);
  void discard_blocks(u64 first, u64 end);
  void give_back(u64 extent);

  int report(const char* action, const Transfer& transfer, const Text& blame);
  static SharedQueue& nearest(std::deque<SharedQueue>& queues);
  Block* blocks() const { return reinterpret_cast<Block*>(table_.data()); }

  u64 block_count_;
  Insistence insists_;
  linux_host::Attachment attachment_;
  dilos::Counters& counters_;
  linux_host::ProcessPlatform platform_;
  fabric::Link& link_;
  dilos::PagerSettings settings_;
  secure::ControlQueue control_;
  secure::KeyRing keys_;
  // A link keeps its order, so a write that waits for room must not be ahead of reads.
  std::deque<SharedQueue> readers_;
  std::deque<SharedQueue> writers_;
  posix::Mapping table_;
  RangeLock lock_;
  std::atomic<u64> last_version_{Block::lost};
  ErrorLog errors_;
};

}  // namespace farseal::disk
