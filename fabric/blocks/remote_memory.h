// Blocks of any size on one memory node, read and written as they are. SealedBlocks protects them.
#pragma once

#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/posix/flag.h"
#include "fabric/blocks/silence_log.h"
#include "fabric/cluster/allocator.h"

namespace farseal::fabric {

// Calls take turns, block, and throw a sentence on failure. A broken connection is made again within
// `outage_ns`.
class RemoteMemory {
 public:
  struct Settings {
    std::string node;
    std::string credential{};  // the file
    // For a node that is short of memory. Opening, closing and a first try at anything get half of it.
    u64 timeout_ns = 5'000'000'000;
    u64 outage_ns = 60'000'000'000;  // for a node that has gone silent, since no other has the blocks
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
  // In order, and with few round trips. Nothing moves unless all are within their blocks.
  void transfer(std::span<const Access> accesses);
  // Throws unless all are within their blocks.
  void check_bounds(std::span<const Access> accesses);
  // In one round trip. There are at most Channel::depth, and no two share a page or a buffer.
  void transfer_pages(std::span<const PageAccess> pages);

  std::string url() const { return session_.address().url(); }

 private:
  struct Part {
    wire::Chunk chunk;
    u64 bound_on = 0;  // the connection that the key is for, on RDMA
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
  void persist(const std::function<void()>& step);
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
  Allocator allocator_;
  std::unique_ptr<Transport> transport_;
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
