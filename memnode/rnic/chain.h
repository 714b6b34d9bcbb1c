// The software RNIC's engine for pre-posted work requests. It knows nothing of chunks: it runs a ring of
// verbs, whose results may land in the fields of later ones. The ring comes round by itself, so no CPU
// reposts it.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "memnode/rnic/windows.h"

namespace farseal::memnode::rnic {

// Registered memory of the node's own, addressed by element as through a strided key.
struct Region {
  u8* base = nullptr;
  u64 stride = 0;
  u64 first = 0;  // any index outside [first, end) is a protection error
  u64 end = 1;

  template <typename T>
  static Region of(T& object) {
    return {reinterpret_cast<u8*>(&object)};
  }
};

// A scatter or gather entry: `bytes` at `offset` in the element, message or result, and their other place.
struct Piece {
  size_t offset;
  size_t bytes;
  void* place;
};

enum class Opcode : u8 {
  receive,        // scatters a message
  wait,           // holds the ring until there has been a receive
  fetch_and_add,  // on the 8 bytes at `offset`; scatters their old value
  read,           // scatters the element
  write,          // gathers into the element; with no pieces, writes `bytes` zeros at `offset`
  bind,
  unbind,
};

struct WorkRequest {
  Opcode opcode;
  Region region{};
  u64 index = 0;
  u64 offset = 0;
  u64 bytes = 0;
  u64 addend = 0;
  std::vector<Piece> pieces{};

  u32 key = 0;
  u64 address = 0;
  // To bind to, which need not be the chain's own. An unbind checks it, unless it is null.
  const QueuePair* queue_pair = nullptr;

  // A run of exclusive requests has the tables to itself.
  bool exclusive = true;
  // It waits for the accesses that these have in progress.
  std::span<const QueuePair> fence{};
};

// One thread drives it at a time.
class Chain {
 public:
  Chain(WindowTable& windows, std::mutex& tables) : windows_(windows), tables_(tables) {}

  // The request stays put, so that others can patch it.
  WorkRequest& post(WorkRequest request);

  // Receives the message, and runs the ring until it waits again. Gives the request that failed, or null.
  // Those behind a failure are flushed, and the additions before it are taken back.
  const WorkRequest* deliver(std::span<const u8> message);

 private:
  bool execute(const WorkRequest& request);
  bool access(const WorkRequest& request);

  WindowTable& windows_;
  std::mutex& tables_;
  WorkRequest receive_{Opcode::receive};
  std::deque<WorkRequest> ring_;
  u64 unawaited_receives_ = 0;
  std::vector<std::pair<u64*, u64>> additions_;
};

}  // namespace farseal::memnode::rnic
