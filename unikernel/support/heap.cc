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
  size_t bytes = 0;  // only while they are being joined
};

constexpr size_t smallest_block = 32;
constexpr size_t largest_block = 64 * mib;

constinit SpinLock lock;
std::array<FreeBlock*, std::bit_width(largest_block)> free_blocks;  // by the size's logarithm
size_t freed_since_joining;

size_t block_for(size_t bytes) { return std::bit_ceil(std::max(bytes, smallest_block)); }

// Blocks are slow to join again, so this is for when there are no fresh pages.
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

// Sorts the first `count` of the list by address, and leaves the rest in `list`.
// NOLINTNEXTLINE(misc-no-recursion): the depth is the count's logarithm
FreeBlock* take_sorted(FreeBlock*& list, size_t count) {
  if (count == 1) {
    FreeBlock* only = std::exchange(list, list->next);
    only->next = nullptr;
    return only;
  }
  FreeBlock* lower = take_sorted(list, count / 2);
  FreeBlock* higher = take_sorted(list, count - count / 2);
  FreeBlock* sorted = nullptr;
  FreeBlock** end = &sorted;
  for (; lower != nullptr; lower = lower->next) {
    if (higher != nullptr && higher < lower) std::swap(lower, higher);
    *end = lower;
    end = &lower->next;
  }
  *end = higher;
  return sorted;
}

// Makes free neighbours into larger blocks, so that RAM which many small objects once had can serve a large
// one.
void join_free_blocks() {
  FreeBlock* all = nullptr;
  size_t count = 0;
  for (size_t order = 0; order < free_blocks.size(); ++order) {
    for (FreeBlock*& list = free_blocks[order]; list != nullptr; ++count)
      all = new (std::exchange(list, list->next)) FreeBlock{all, size_t{1} << order};
  }
  for (FreeBlock* next = count > 0 ? take_sorted(all, count) : nullptr; next != nullptr;) {
    auto* start = reinterpret_cast<u8*>(next);
    size_t bytes = 0;
    for (; reinterpret_cast<u8*>(next) == start + bytes; next = next->next) bytes += next->bytes;
    while (bytes > 0) {
      const size_t within_page = reinterpret_cast<u64>(start) % page_bytes;
      const size_t block =
          std::min(std::bit_floor(bytes), within_page == 0 ? largest_block : within_page & -within_page);
      FreeBlock*& list = free_blocks[std::countr_zero(block)];
      list = new (start) FreeBlock{list};
      start += block;
      bytes -= block;
    }
  }
}

// For when there are no fresh pages.
void* take_used_block(size_t block) {
  constexpr size_t least_worth_joining = 256 * kib;
  if (void* part = split_larger_block(block); part != nullptr || freed_since_joining < least_worth_joining)
    return part;
  freed_since_joining = 0;
  join_free_blocks();
  FreeBlock*& first = free_blocks[std::countr_zero(block)];
  return first != nullptr ? std::exchange(first, first->next) : split_larger_block(block);
}

void* take_block(size_t block, bool essential) {
  const Locked locked(lock);
  FreeBlock*& first = free_blocks[std::countr_zero(block)];
  if (first == nullptr) {
    const size_t pages = round_up(block, page_bytes) / page_bytes;
    u8* fresh = try_allocate_pages(pages);
    if (fresh == nullptr) {
      if (void* part = take_used_block(block); part != nullptr || !essential) return part;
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
  freed_since_joining += block_for(bytes);
}

}  // namespace farseal::kernel
