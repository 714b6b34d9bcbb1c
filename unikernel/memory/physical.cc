#include "unikernel/memory/physical.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/spin_lock.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr size_t pages_kept_for_tables = 512;
constexpr size_t pages_kept_from_a_growing_cap = 1024;  // for the threads and files that are still to come

struct FreePage {
  FreePage* next;
};

// A free page that lists others.
struct IdleList {
  IdleList* next;
  size_t count;
  std::array<u8*, page_bytes / sizeof(u8*) - 2> pages;
};

constinit SpinLock lock;
// RAM that has never been used, which a host has not had to provide yet either.
constinit std::array<Range, sizeof(BootFacts::ram) / sizeof(Range) + 1> untouched;
size_t range_count;
FreePage* recycled;
IdleList* idle;
u64 frames_reserved;
u64 unreserved_pages;
u64 pages_promised_to_tables;
u64 (*bytes_needing_tables)();
u64 bytes_with_promised_tables;

// Several cores take their frames a few at a time, so that a fault seldom needs the lock.
struct alignas(cache_line_bytes) CoresFrames {
  FreePage* first;
};
constinit std::array<CoresFrames, max_cores> cores_frames{};

size_t frames_per_core() { return core_count() == 1 ? 1 : 16; }

void add_range(u64 start, u64 end) {
  const Range range{round_up(start, page_bytes), round_down(end, page_bytes)};
  if (range.start >= range.end) return;
  untouched[range_count++] = range;
  unreserved_pages += (range.end - range.start) / page_bytes;
}

u8* take_pages(size_t count) {
  if (count == 1 && recycled != nullptr)
    return reinterpret_cast<u8*>(std::exchange(recycled, recycled->next));
  if (count == 1 && idle != nullptr)
    return idle->count != 0 ? idle->pages[--idle->count]
                            : reinterpret_cast<u8*>(std::exchange(idle, idle->next));
  for (Range& range : std::span(untouched).first(range_count)) {
    if (range.end - range.start >= count * page_bytes) {
      return direct(std::exchange(range.start, range.start + count * page_bytes));
    }
  }
  return nullptr;
}

// Call it with the lock held.
void promise_pages_to_tables() {
  constexpr u64 pages_per_table_page = 100;
  const u64 bytes = bytes_needing_tables != nullptr ? bytes_needing_tables() : 0;
  if (bytes <= bytes_with_promised_tables) return;
  const u64 more =
      (bytes - std::exchange(bytes_with_promised_tables, bytes)) / page_bytes / pages_per_table_page;
  // A machine that boots by itself may have been offered more far memory than it could ever keep track of.
  pages_promised_to_tables =
      std::max(pages_promised_to_tables, std::min(pages_promised_to_tables + more, unreserved_pages / 4 * 3));
}

u8* take_unreserved(size_t count, bool essential) {
  const Locked locked(lock);
  if (!essential) promise_pages_to_tables();
  if (essential) pages_promised_to_tables -= std::min(count, pages_promised_to_tables);
  const u64 to_leave = essential ? 0 : pages_kept_for_tables + pages_promised_to_tables;
  u8* pages = count + to_leave <= unreserved_pages ? take_pages(count) : nullptr;
  if (pages != nullptr) unreserved_pages -= count;
  return pages;
}

}  // namespace

void start_physical_memory(const BootFacts& facts, u64 kernel_end) {
  for (const Range range : facts.ram) {
    const u64 start = std::max(range.start, kernel_end);
    add_range(start, std::min(range.end, facts.module.start));
    add_range(std::max(start, facts.module.end), range.end);
  }
  // The first range is below 4 GiB, which is mapped already, and supplies the tables for the others.
  for (const Range range : untouched) extend_direct_map(range.start, range.end);
}

u64 unreserved_bytes() { return unreserved_pages * page_bytes; }

void reserve_frames(u64 count) {
  const u64 in_cores = core_count() * (frames_per_core() - 1);
  if (count + in_cores + pages_kept_for_tables > unreserved_pages) {
    stop(Text("local memory of ", count * page_bytes / mib, " MiB does not fit: the machine has ",
              unreserved_bytes() / mib, " MiB of RAM free"));
  }
  unreserved_pages -= count + in_cores;
  frames_reserved = count;
}

u64 reserved_frames() { return frames_reserved; }

u64 most_frames() {
  const u64 kept = pages_kept_for_tables + pages_promised_to_tables + pages_kept_from_a_growing_cap;
  return frames_reserved + unreserved_pages - std::min(kept, unreserved_pages);
}

bool try_reserve_frames(u64 count) {
  const Locked locked(lock);
  promise_pages_to_tables();
  if (count > most_frames()) return false;
  if (count > frames_reserved) unreserved_pages -= count - std::exchange(frames_reserved, count);
  return true;
}

void reserve_tables(u64 (*mapped_bytes)()) {
  const Locked locked(lock);
  bytes_needing_tables = mapped_bytes;
  promise_pages_to_tables();
}

u8* take_frame() {
  FreePage*& own = cores_frames[core_index()].first;
  if (own == nullptr) {
    const Locked locked(lock);
    for (size_t count = 0; own == nullptr || count < frames_per_core(); ++count)
      own = new (take_pages(1)) FreePage{own};
  }
  return reinterpret_cast<u8*>(std::exchange(own, own->next));
}

void release_frame(u8* frame) {
  const Locked locked(lock);
  recycled = new (frame) FreePage{recycled};
}

size_t take_idle_frames(std::span<u8*> frames) {
  const Locked locked(lock);
  size_t count = 0;
  while (count < frames.size() && recycled != nullptr) frames[count++] = take_pages(1);
  return count;
}

void put_back_idle_frames(std::span<u8* const> frames) {
  const Locked locked(lock);
  for (u8* frame : frames) {
    if (idle != nullptr && idle->count < idle->pages.size()) {
      idle->pages[idle->count++] = frame;
    } else {
      idle = new (frame) IdleList{idle, 0, {}};
    }
  }
}

u8* allocate_pages(size_t count) {
  u8* pages = take_unreserved(count, true);
  if (pages == nullptr) {
    stop(Text("the kernel has no RAM left for its tables; ",
              has_launcher() ? "raise --kernel-memory or --memnode-size" : "lower local=, or add RAM"));
  }
  return static_cast<u8*>(__builtin_memset(pages, 0, count * page_bytes));
}

u8* try_allocate_pages(size_t count) { return take_unreserved(count, false); }

}  // namespace farseal::kernel
