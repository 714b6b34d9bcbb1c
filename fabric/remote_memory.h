// Blocks of any size on one memory node, read and written as they are. It is behind farseal_remote_open().
#pragma once

#include <mutex>
#include <thread>
#include <unordered_map>

#include "fabric/cluster/allocator.h"
#include "posix/flag.h"

namespace farseal::fabric {

// Calls take turns, block, and throw a sentence on failure. A broken connection is made again within the
// timeout.
class RemoteMemory {
 public:
  struct Settings {
    std::string node;
    std::string credential{};  // the file
    u64 timeout_ns = 5'000'000'000;
    u64 chunk_bytes = page_bytes;
    Allocation allocation = Allocation::onesided;
  };

  struct Access {
    u64 block;
    u64 offset;
    std::span<u8> bytes;
    bool writing;
  };

  explicit RemoteMemory(const Settings& settings);
  ~RemoteMemory();

  // A block's number is never 0, and never used again.
  u64 allocate(u64 bytes);
  void free(u64 block);
  // In order, and with few round trips. Nothing moves unless all are within their blocks.
  void transfer(std::span<const Access> accesses);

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
  void move(std::span<const Piece> pieces);
  void await_one();
  void disown(const Block& block);
  void free_parts(const Block& block);
  Block& find(u64 block);
  posix::Deadline deadline() const { return posix::Deadline(settings_.timeout_ns / 2); }

  const Settings settings_;
  const Credential credential_;
  Session session_;
  Allocator allocator_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Channel> channel_;
  u64 connections_ = 0;

  std::mutex mutex_;
  std::unordered_map<u64, Block> blocks_;
  u64 last_block_ = 0;
  posix::Flag stopping_;
  std::thread watcher_;
};

}  // namespace farseal::fabric
