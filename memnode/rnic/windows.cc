#include "memnode/rnic/windows.h"

#include <sched.h>

#include "fabric/wire/chunk_messages.h"

namespace farseal::memnode::rnic {

void QueuePair::await_accesses() const {
  const u64 seen = edges_;
  while (seen % 2 == 1 && edges_ == seen) sched_yield();
}

WindowTable::WindowTable(std::span<u8> memory, u32 count)
    : memory_(memory), count_(count), windows_(posix::Mapping::anonymous(count * sizeof(Window))) {}

WindowTable::Window* WindowTable::find(u32 key) const {
  const u32 index = key >> wire::tag_bits;
  return index < count_ ? reinterpret_cast<Window*>(windows_.data()) + index : nullptr;
}

bool WindowTable::bind(u32 key, const QueuePair& queue_pair, u64 address, u64 bytes, Rights rights) {
  Window* window = find(key);
  if (window == nullptr || window->queue_pair != nullptr || bytes > wire::largest_chunk_bytes ||
      !fits_within(address, bytes, memory_.size())) {
    return false;
  }
  window->address = address;
  window->bytes = static_cast<u32>(bytes);
  window->tag = static_cast<u8>(key);
  window->rights = rights;
  window->queue_pair.store(&queue_pair, std::memory_order_release);
  return true;
}

bool WindowTable::unbind(u32 key, const QueuePair* by) {
  Window* window = find(key);
  if (window == nullptr || window->queue_pair == nullptr || window->tag != static_cast<u8>(key) ||
      (by != nullptr && window->queue_pair != by)) {
    return false;
  }
  window->queue_pair = nullptr;
  return true;
}

// The queue pair comes first, since only its own windows hold still while it looks.
u8* WindowTable::locate(const QueuePair& queue_pair, u32 key, u64 address, u64 bytes, bool writing) const {
  const Window* window = find(key);
  const bool allowed = window != nullptr && window->queue_pair == &queue_pair &&
                       window->tag == static_cast<u8>(key) &&
                       (!writing || window->rights == Rights::read_and_write) &&
                       fits_within(address - window->address, bytes, window->bytes);
  return allowed ? &memory_[address] : nullptr;
}

}  // namespace farseal::memnode::rnic
