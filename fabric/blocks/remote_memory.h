// Blocks of any size on one memory node, read and written without encryption. SealedBlocks adds that.
#pragma once

#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/posix/flag.h"
#include "fabric/blocks/silence_log.h"
#include "fabric/cluster/allocator.h"

namespace farseal::fabric {

// Calls are serialised by a lock, block until done, and on failure throw a message for the user. A broken
// connection is retried for up to `outage_ns`.
class RemoteMemory {
 public:
  struct Settings {
    std::string node;
    std::string credential{};  // the path of the credential file
    // How long to wait for a node that is short of memory. Opening, closing and the first try of any request
    // each get half of this time.
    u64 timeout_ns = 5'000'000'000;
    u64 outage_ns = 60'000'000'000;  // the wait for a silent node, which has the only copy
    u64 chunk_bytes = page_bytes;
    Allocation allocation = Allocation::onesided;
  };

  struct Access {
    u64 block;
    u64 offset;
    std::span<u8> bytes;
    bool writing;
  };

  // A whole page, which lies in one chunk even where the block ends within the page.
  struct PageAccess {
    u64 block;
    u64 page;
    u8* bytes;
    bool writing;
  };

  explicit RemoteMemory(const Settings& settings);
  ~RemoteMemory();

  // A block's number is never 0, and never used again.
  u64 allocate(u64 bytes);
  void free(u64 block);
  // Performs the accesses in order, with few round trips. Throws before transferring anything unless every
  // access is within its block.
  void transfer(std::span<const Access> accesses);
  // Throws unless every access is within its block.
  void check_bounds(std::span<const Access> accesses);
  // Transfers the pages in one round trip. There must be at most Channel::depth accesses, and no two may
  // share a page or a buffer.
  void transfer_pages(std::span<const PageAccess> pages);

  std::string url() const { return session_.address().url(); }

 private:
  struct Part {
    wire::Chunk chunk;
    u64 bound_on = 0;  // RDMA only: the number of the connection that chunk.key is valid on
  };

  struct Block {
    u64 bytes;
    std::vector<Part> parts;
  };

  struct Piece {
    Part* part;
    Transfer transfer;  // its remote address counts from the chunk's start
  };

  void connect();
  void retry_until_outage(const std::function<void()>& step);
  void disconnect();
  void watch();
  void require_within_blocks(std::span<const Access> accesses);
  void move(std::span<const Piece> pieces);
  void await_one();
  void disown(const Block& block);
  void free_parts(const Block& block);
  Block& find(u64 block);
  posix::Deadline deadline() const { return posix::Deadline(try_ns_, stopping_.descriptor()); }
  void begin_try(u64 waited_ns);

  const Settings settings_;
  u64 try_ns_ = settings_.timeout_ns / 2;  // how long an answer is awaited on one connection
  u64 round_trip_ns_ = 0;                  // the last heartbeat's
  const Credential credential_;
  Session session_;
  std::unique_ptr<Transport> transport_;
  Allocator allocator_;
  std::unique_ptr<Channel> channel_;
  u64 connections_ = 0;

  std::mutex mutex_;
  std::unordered_map<u64, Block> blocks_;
  u64 last_block_ = 0;
  SilenceLog silence_{url(), settings_.outage_ns};
  posix::Flag stopping_;
  std::thread watcher_;
};

}  // namespace farseal::fabric
