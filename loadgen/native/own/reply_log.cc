#include "loadgen/native/own/reply_log.h"

#include <chrono>
#include <thread>

namespace farseal::loadgen {

void ReplyLog::keep(u64 id, std::span<const u8> reply, bool is_cut_short) {
  u64 start = written.load(std::memory_order_relaxed);
  const u64 bytes = sizeof(Record) + round_up(reply.size(), sizeof(Record));
  const u64 before_end = capacity - start % capacity;
  const u64 skipped = bytes > before_end ? before_end : 0;
  const auto has_room = [&] { return start + skipped + bytes - read.load() <= capacity; };
  if (is_open && !has_room()) ++waits;
  while (is_open && !has_room()) std::this_thread::sleep_for(std::chrono::microseconds(200));
  if (!is_open) return;

  if (skipped > 0) std::memset(&ring[start % capacity], 0, sizeof(Record));
  start += skipped;
  const Record record{id, static_cast<u32>(reply.size()), is_cut_short};
  std::memcpy(&ring[start % capacity], &record, sizeof(record));
  copy_bytes(reply, &ring[start % capacity] + sizeof(record));
  written.store(start + bytes, std::memory_order_release);
}

}  // namespace farseal::loadgen
