#include "dilos/resize.h"

namespace farseal::dilos {
namespace {

// Shorter than any host waits before it stops a program whose faults find no frame.
constexpr u64 longest_stall_ns = 1'500'000'000;
// So many pages must be free or able to leave under the new cap, or the next faults would starve.
constexpr u64 working_pages = smallest_local_bytes / page_bytes / 2;

}  // namespace

BoundedText<24> size_text(u64 bytes) {
  const u64 unit = bytes >= gib ? gib : bytes >= mib ? mib : kib;
  const u64 tenths = (bytes / kib * 10 + unit / kib / 2) / (unit / kib);
  BoundedText<24> text(tenths / 10);
  if (tenths % 10 != 0) text.add(".", tenths % 10);
  text.add(unit == gib ? " GiB" : unit == mib ? " MiB" : " KiB");
  return text;
}

Resize::Resize(Pager& pager, u64 local_bytes)
    : pager_(pager),
      first_cap_(pager.cap_pages()),
      evictions_(pager.counters_.evictions.get()),
      patience_(pager.platform_, longest_stall_ns) {
  if (local_bytes >= smallest_local_bytes && local_bytes <= largest_local_bytes) {
    target_ = static_cast<u32>(local_bytes / page_bytes);
  } else {
    refusal_ = Text("local memory must be between ", size_text(smallest_local_bytes), " and ",
                    size_text(largest_local_bytes), ", not ", local_bytes, " bytes");
  }
}

bool Resize::advance() {
  if (!refusal_.empty()) return true;
  if (target_ < first_cap_) return shrink();
  pager_.resident_.grow_to(target_);
  pager_.fit_to_cap();
  return true;
}

bool Resize::shrink() {
  if (!has_room_on_nodes()) return true;
  const u64 evicted = pager_.counters_.evictions.get() - evictions_;
  const u64 free = pager_.free_pages();
  if (pager_.cap_pages() == target_ && std::max(free, evicted) >= working_pages) return true;

  // Faults compete for the free cells. They keep their reserve, but not all that eviction brings.
  const u64 spare =
      std::max(free - std::min<u64>(free, pager_.least_reserve()), evicted != 0 ? free / 2 + 1 : 0);
  if (pager_.resident_.shrink_towards(target_, spare)) {
    pager_.fit_to_cap();
    evictions_ += evicted;
    patience_.renew();
  }
  pager_.finish_all_fetches();
  pager_.reclaim(pager_.free_wanted_ahead() +
                 std::clamp<u64>(pager_.cap_pages() - target_, working_pages, 2 * max_batch));
  // A node that keeps a write waiting is the link's to report.
  if (!patience_.exhausted() || pager_.leaving_.load(std::memory_order_relaxed) != 0) return false;
  return refuse(
      Text("about ", size_text(pager_.counters_.local_bytes.get()),
           " cannot be evicted now, as when it is held for direct I/O, registered buffers or locks"));
}

// Once pages have to leave, each of the local ones needs a slot sooner or later.
bool Resize::has_room_on_nodes() {
  const Counters& counters = pager_.counters_;
  if (counters.touched_bytes.get() / page_bytes + 2 * max_batch <= target_) return true;
  const u64 needed = counters.unwritten_pages() * secure::sealed_bytes;
  u64 room = pager_.versions_.room_for_pages(pager_.link_.node_bytes());
  room -= std::min(room, counters.remote_bytes.get());
  if (counters.memory_nodes.get() + counters.nodes_lost.get() != 0)
    room = std::min(room, counters.remote_room_bytes.get());
  if (needed <= room) return true;
  refuse(Text("the pages that are local would need ", size_text(needed),
              " more on the memory nodes, which have room for ", size_text(room)));
  return false;
}

bool Resize::refuse(const Text& refusal) {
  refusal_ = refusal;
  pager_.resident_.grow_to(first_cap_);
  pager_.fit_to_cap();
  return true;
}

}  // namespace farseal::dilos
