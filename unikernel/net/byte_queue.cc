#include "unikernel/net/byte_queue.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <new>

namespace farseal::kernel {

namespace {

size_t all_chunks_bytes;

}  // namespace

size_t ByteQueue::allowance(size_t wanted_bytes, size_t sure_bytes) {
  return all_chunks_bytes < mib ? wanted_bytes : std::min(wanted_bytes, sure_bytes);
}

i64 ByteQueue::take_some(Transfer& transfer, size_t bytes) {
  i64 error = take(transfer, bytes);
  while (error == -ENOBUFS && (bytes /= 8) > 0) error = take(transfer, bytes);
  return error;
}

i64 ByteQueue::take(Transfer& transfer, size_t bytes) {
  constexpr size_t smallest_block = 256;
  i64 error = 0;
  size_t taken = 0;
  while (taken < bytes && error == 0) {
    const size_t block = std::clamp(std::bit_ceil(sizeof(Chunk) + bytes - taken), smallest_block, page_bytes);
    void* place = heap_allocate(block);
    if (place == nullptr) {
      error = -ENOBUFS;
      break;
    }
    const auto capacity = static_cast<u16>(block - sizeof(Chunk));
    auto* chunk =
        new (place) Chunk{{}, capacity, 0, static_cast<u16>(std::min<size_t>(capacity, bytes - taken))};
    chunks_.push_back(*chunk);
    all_chunks_bytes += block;
    size_ += chunk->end;
    if (!transfer.take({chunk->bytes(), chunk->end})) error = -EFAULT;
    if (error == 0) taken = size_;
  }
  if (error == 0) return 0;
  transfer.undo(taken);
  drop(size_);
  return error;
}

void ByteQueue::append(ByteQueue& more) {
  size_ += more.size_;
  while (Chunk* chunk = more.chunks_.front()) {
    const size_t bytes = chunk->end - chunk->start;
    if (Chunk* last = chunks_.back(); last != nullptr && last->end + bytes <= last->capacity) {
      copy_bytes({chunk->bytes() + chunk->start, bytes}, last->bytes() + last->end);
      last->end += bytes;
      more.drop(bytes);
    } else {
      chunks_.push_back(*more.chunks_.pop_front());
      more.size_ -= bytes;
    }
  }
}

bool ByteQueue::give(Transfer& transfer, size_t bytes) const {
  size_t given = 0;
  for (Chunk* chunk = chunks_.front(); given < bytes; chunk = chunk->link.next) {
    const size_t count = std::min<size_t>(chunk->end - chunk->start, bytes - given);
    if (!transfer.give({chunk->bytes() + chunk->start, count})) {
      transfer.undo(given);
      return false;
    }
    given += count;
  }
  return true;
}

void ByteQueue::drop(size_t bytes) {
  size_ -= bytes;
  while (bytes > 0) {
    Chunk& chunk = *chunks_.front();
    const size_t count = std::min<size_t>(chunk.end - chunk.start, bytes);
    chunk.start += count;
    bytes -= count;
    if (chunk.start < chunk.end) break;
    all_chunks_bytes -= sizeof(Chunk) + chunk.capacity;
    heap_free(chunks_.pop_front(), sizeof(Chunk) + chunk.capacity);
  }
}

}  // namespace farseal::kernel
