#include "unikernel/memory/mappings_lock.h"

#include "unikernel/machine/cores.h"
#include "unikernel/memory/paging.h"

namespace farseal::kernel {
namespace {

struct alignas(cache_line_bytes) Share {
  std::atomic<bool> held;
};

constinit std::array<Share, max_cores> shares;
alignas(cache_line_bytes) constinit std::atomic<bool> changing;
constinit std::atomic<u32> kept_out;
u32 depth;

}  // namespace

void share_mappings() {
  if (core_count() == 1) return;
  std::atomic<bool>& held = shares[core_index()].held;
  if (held.load(std::memory_order_relaxed)) return;
  held = true;
  if (!changing) return;
  ++kept_out;
  do {
    held = false;
    for (u64 turns = 0; changing; ++turns) spin(turns);
    held = true;
  } while (changing);
  --kept_out;
}

void release_mappings() { shares[core_index()].held.store(false, std::memory_order_release); }

void let_mappings_change() {
  if (!changing.load(std::memory_order_relaxed)) return;
  release_mappings();
  share_mappings();
}

ChangingMappings::ChangingMappings() {
  if (depth++ > 0) return;
  // Those whom the last change kept out go first, or a run of changes would starve them.
  for (u64 turns = 0; kept_out != 0; ++turns) spin(turns);
  changing = true;
  for (const Share& share : std::span(shares).first(core_count())) {
    for (u64 turns = 0; share.held; ++turns) spin(turns);
  }
}

ChangingMappings::~ChangingMappings() {
  if (--depth > 0) return;
  pager().abandon_faults(*this);
  changing.store(false, std::memory_order_release);
}

}  // namespace farseal::kernel
