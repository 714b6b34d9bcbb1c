#include "unikernel/machine/shootdown.h"

#include <atomic>

#include "unikernel/machine/cores.h"
#include "unikernel/machine/spinning.h"
#include "unikernel/machine/x86.h"

namespace farseal::kernel {
namespace {

struct alignas(cache_line_bytes) Tlb {
  std::atomic<bool> in_use;
  std::atomic<u64> answered;
};

constinit std::array<Tlb, max_cores> tlbs;
alignas(cache_line_bytes) constinit std::atomic<u64> latest;

bool lags(const Tlb& tlb, u64 shootdown) { return tlb.in_use && tlb.answered < shootdown; }

}  // namespace

void enter_address_space() {
  if (core_count() == 1) return;
  tlbs[core_index()].in_use = true;
  answer_shootdowns();
}

void leave_address_space() { tlbs[core_index()].in_use.store(false, std::memory_order_release); }

u64 begin_shootdown() {
  const u64 shootdown = ++latest;
  answer_shootdowns();
  for (size_t index = 0; index < core_count(); ++index) {
    if (lags(tlbs[index], shootdown)) kick_core(index);
  }
  return shootdown;
}

bool shootdown_is_done(u64 shootdown) {
  for (const Tlb& tlb : std::span(tlbs).first(core_count())) {
    if (lags(tlb, shootdown)) return false;
  }
  return true;
}

void answer_shootdowns() {
  Tlb& own = tlbs[core_index()];
  const u64 shootdown = latest;
  if (own.answered.load(std::memory_order_relaxed) == shootdown) return;
  flush_all_pages();
  own.answered.store(shootdown, std::memory_order_release);
}

void flush_everywhere(u64 start, u64 end) {
  if (core_count() == 1 && end - start <= 32 * page_bytes) {
    for (; start < end; start += page_bytes) flush_page(start);
    return;
  }
  const u64 shootdown = begin_shootdown();
  for (u64 turns = 0; !shootdown_is_done(shootdown); ++turns) spin(turns);
}

}  // namespace farseal::kernel
