// Guesses whether a page that comes for reading will be written before it leaves, on a host with no dirty
// bits. Such a page is installed writable, which saves a fault.
#pragma once

#include <array>

#include "dilos/side_table.h"

namespace farseal::dilos {

// Any thread may call. A race loses one observation.
class WritePredictor {
 public:
  // Locks and reference counts are written and put back, which only a write-protected page shows. So where
  // pages like this one do not change, a few stay protected, to tell whether they are still being written.
  bool expects_write(PageNumber page, const PageEntry& entry) {
    const Chances& chances = chances_for(page, entry);
    const u64 mixed = (page + entry.history.load(std::memory_order_relaxed)) * 0x9e37'79b9'7f4a'7c15;
    return chances.changed >= worth_a_guess || (chances.faulted >= worth_a_guess && mixed >> 59 != 0);
  }

  void note_write_fault(PageNumber page, const PageEntry& entry) {
    if (entry.has(awaits_write)) observe(chances_for(page, entry).faulted, true);
  }

  void note_eviction(PageNumber page, PageEntry& entry, bool was_writable, bool has_changed) {
    if (entry.has(awaits_write)) {
      Chances& chances = chances_for(page, entry);
      if (!was_writable) observe(chances.faulted, false);
      observe(chances.changed, has_changed);
      entry.take(awaits_write | beside_write | last_read_only | last_written);
      entry.set(has_changed ? last_written : last_read_only);
    }
  }

 private:
  static constexpr unsigned certain = 255;
  static constexpr unsigned weight = 16;
  // A wrong guess costs a copy and a MAC at eviction, which is a small part of what a fault costs.
  static constexpr unsigned worth_a_guess = certain / 7;
  static constexpr u64 pages_per_region = 1024;
  static constexpr size_t regions = 251;  // prime, so that arrays a power of two apart differ

  // Moving averages: that such a page had changed when it left, and that a protected one was written.
  struct Chances {
    std::atomic<u8> changed;
    std::atomic<u8> faulted;
  };

  static void observe(std::atomic<u8>& chance, bool has_happened) {
    const unsigned before = chance.load(std::memory_order_relaxed);
    const unsigned after =
        has_happened ? before + (certain - before) / weight : before - (before + weight - 1) / weight;
    if (after != before) chance.store(after, std::memory_order_relaxed);
  }

  // Pages are alike if they lie in one region, came in the same way and were last used in the same way.
  Chances& chances_for(PageNumber page, const PageEntry& entry) {
    static_assert(last_read_only == 2 * beside_write && last_written == 4 * beside_write);
    return chances_[page / pages_per_region % regions]
                   [entry.marks.load(std::memory_order_relaxed) / beside_write % 8];
  }

  std::array<std::array<Chances, 8>, regions> chances_{};
};

}  // namespace farseal::dilos
