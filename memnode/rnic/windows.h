// The software RNIC's type-2 memory windows. A window is bound to some bytes, some rights and one queue pair,
// and its key is 24 bits of index and 8 of tag. A key is no secret: it is of use only on that queue pair.
#pragma once

#include <atomic>

#include "base/posix/mapping.h"

namespace farseal::memnode::rnic {

// The responder's end. It outlasts its connections, and each new one resets it.
class alignas(cache_line_bytes) QueuePair {
 public:
  // Its one thread keeps what locate() gives only between these two, and does not block there.
  void begin_accesses() { ++edges_; }
  void end_accesses() { ++edges_; }
  // Once this returns, nothing is touching memory through a window that was unbound before it.
  void await_accesses() const;

 private:
  std::atomic<u64> edges_{0};
};

enum class Rights : u8 { read, read_and_write };

// Binding and unbinding take turns, under the caller's lock. Look-ups need none.
class WindowTable {
 public:
  static constexpr u32 most_windows = 1 << 24;

  WindowTable(std::span<u8> memory, u32 count);

  // False if it is bound already, or the range is not in the memory. The key's tag becomes the window's.
  [[nodiscard]] bool bind(u32 key, const QueuePair& queue_pair, u64 address, u64 bytes, Rights rights);
  // False unless it is bound with that tag, and to `by` if that is given. The window may be bound again only
  // after its queue pair's await_accesses().
  [[nodiscard]] bool unbind(u32 key, const QueuePair* by);

  // Null unless the window allows all of that.
  u8* locate(const QueuePair& queue_pair, u32 key, u64 address, u64 bytes, bool writing) const;

 private:
  struct Window {
    std::atomic<const QueuePair*> queue_pair;  // null while it is unbound
    u64 address;
    u32 bytes;
    u8 tag;
    Rights rights;
  };

  Window* find(u32 key) const;

  std::span<u8> memory_;
  u32 count_;
  posix::Mapping windows_;
};

}  // namespace farseal::memnode::rnic
