#include "unikernel/support/heap.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/spin_lock.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"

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

void* take_block(size_t block, bool essential) {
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

// A program that hears only ENOMEM or EAGAIN would blame its own memory, which is far and plentiful.
[[gnu::noinline]] void report_shortage() {
  static constinit std::atomic<bool> reported{false};
  if (reported.exchange(true)) return;
  report(Text("the kernel's RAM is short, so calls that need more of it fail; ",
              has_launcher() ? "raise --kernel-memory" : "lower local=, or add RAM"));
}

}  // namespace

void* heap_allocate(size_t bytes, bool essential) {
  if (bytes > largest_block) return nullptr;
  void* block = take_block(block_for(bytes), essential);
  if (block == nullptr) report_shortage();
  return block;
}

void heap_free(void* memory, size_t bytes) {
  if (memory == nullptr) return;
  const Locked locked(lock);
  FreeBlock*& first = free_blocks[std::countr_zero(block_for(bytes))];
  first = new (memory) FreeBlock{first};
}

}  // namespace farseal::kernel
