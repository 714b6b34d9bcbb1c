#include "unikernel/support/heap.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/spin_lock.h"
#include "unikernel/memory/physical.h"

namespace farseal::kernel {
namespace {

struct FreeBlock {
  FreeBlock* next;
};

constexpr size_t smallest_block = 32;
constexpr size_t largest_block = 64 * mib;

constinit SpinLock lock;
std::array<FreeBlock*, std::bit_width(largest_block)> free_blocks;  // by the size's logarithm

size_t block_for(size_t bytes) { return std::bit_ceil(std::max(bytes, smallest_block)); }

// Blocks never join again, so this is for when there are no fresh pages.
void* split_larger_block(size_t block) {
  for (size_t larger = 2 * block; larger <= largest_block; larger *= 2) {
    FreeBlock*& first = free_blocks[std::countr_zero(larger)];
    if (first == nullptr) continue;
    auto* memory = reinterpret_cast<u8*>(std::exchange(first, first->next));
    for (size_t half = larger / 2; half >= block; half /= 2) {
      FreeBlock*& list = free_blocks[std::countr_zero(half)];
      list = new (memory + half) FreeBlock{list};
    }
    return memory;
  }
  return nullptr;
}

}  // namespace

void* heap_allocate(size_t bytes, bool essential) {
  if (bytes > largest_block) return nullptr;
  const size_t block = block_for(bytes);
  const Locked locked(lock);
  FreeBlock*& first = free_blocks[std::countr_zero(block)];
  if (first == nullptr) {
    const size_t pages = round_up(block, page_bytes) / page_bytes;
    u8* fresh = try_allocate_pages(pages);
    if (fresh == nullptr) {
      if (void* part = split_larger_block(block); part != nullptr || !essential) return part;
      fresh = allocate_pages(pages);
    }
    for (size_t offset = block; offset < page_bytes; offset += block)
      first = new (fresh + offset) FreeBlock{first};
    return fresh;
  }
  return std::exchange(first, first->next);
}

void heap_free(void* memory, size_t bytes) {
  if (memory == nullptr) return;
  const Locked locked(lock);
  FreeBlock*& first = free_blocks[std::countr_zero(block_for(bytes))];
  first = new (memory) FreeBlock{first};
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(capacity_, other.capacity_);
  std::swap(failed_, other.failed_);
  return *this;
}

bool Buffer::resize(size_t bytes, bool essential) {
  if (bytes > capacity_) {
    auto* larger = static_cast<u8*>(heap_allocate(bytes, essential));
    failed_ |= larger == nullptr;
    if (larger == nullptr) return false;
    std::copy_n(data_, size_, larger);
    heap_free(std::exchange(data_, larger), std::exchange(capacity_, block_for(bytes)));
  }
  size_ = bytes;
  return true;
}

void Buffer::append(std::string_view more) {
  if (resize(size_ + more.size())) std::copy(more.begin(), more.end(), data_ + size_ - more.size());
}

}  // namespace farseal::kernel
