#include "extensions/handoff/manifest.h"

#include <algorithm>

#include "base/posix/error.h"
#include "fabric/cluster/extents.h"

namespace farseal::handoff {
namespace {

using fabric::slots_per_extent;

constexpr u64 most_slots = ~dilos::Slot{0};

u64 last_slot_of(const Run& run) { return u64{run.slot} + run.count - 1; }
u64 extents_up_to(u64 slot) { return round_up(slot, slots_per_extent) / slots_per_extent; }

}  // namespace

void Manifest::send(SealedLink& link) const {
  link.send_bytes({reinterpret_cast<const u8*>(&root), sizeof(root)});
  link.send_list(runs);
  link.send_list(loans);
  link.send_raw(SealedLink::bytes_of(nodes));
}

void Manifest::receive(SealedLink& link, u64 room_bytes) {
  link.receive_bytes({reinterpret_cast<u8*>(&root), sizeof(root)});
  runs = link.receive_list<Run>(std::min(most_slots, page_count()));
  loans = link.receive_list<fabric::Loan>(most_slots / slots_per_extent * fabric::max_copies);
  check(room_bytes);
  nodes = link.receive_raw_items<freshness::StoredNode>(node_count());
}

void Manifest::check(u64 room_bytes) const {
  if (root.mode != Mode::transfer && root.mode != Mode::read_only_copy) posix::fail("its mode is unknown");
  u64 next_page = 0;
  u64 sealed_pages = 0;
  for (const Run& run : runs) {
    if (run.page < next_page || run.count == 0 || run.slot == dilos::no_slot ||
        !fits_within(run.page, run.count, page_count()) || run.epoch >= root.keys.size() ||
        root.keys[run.epoch].length == 0 || root.keys[run.epoch].length > secure::xts256_key_bytes)
      posix::fail("its slot map is garbled");
    next_page = run.page + run.count;
    sealed_pages += run.count;
  }
  const u64 highest = highest_slot();
  if (highest > most_slots || sealed_pages > highest) posix::fail("its slot map is garbled");
  if (highest * secure::sealed_bytes > room_bytes)
    posix::fail("the receiver's memory node is too small for it (raise --memnode-size)");
}

u64 Manifest::highest_slot() const {
  u64 highest = 0;
  for (const Run& run : runs) highest = std::max(highest, last_slot_of(run));
  return highest;
}

std::vector<u64> Manifest::extents() const {
  std::vector<bool> is_used(extents_up_to(highest_slot()));
  for (const Run& run : runs) {
    for (u64 extent = (run.slot - 1) / slots_per_extent; extent < extents_up_to(last_slot_of(run)); ++extent)
      is_used[extent] = true;
  }
  std::vector<u64> used;
  for (u64 extent = 0; extent < is_used.size(); ++extent) {
    if (is_used[extent]) used.push_back(extent);
  }
  return used;
}

u64 Manifest::node_count() const {
  return shape_.nodes_for(extents_up_to(highest_slot()) * freshness::leaves_per_extent);
}

std::vector<dilos::Slot> Manifest::slots() const {
  std::vector<dilos::Slot> found;
  for (const Run& run : runs) {
    for (u32 index = 0; index < run.count; ++index) found.push_back(run.slot + index);
  }
  return found;
}

std::vector<secure::Epoch> Manifest::epochs() const {
  std::vector<secure::Epoch> found;
  for (const Run& run : runs) found.insert(found.end(), run.count, run.epoch);
  return found;
}

secure::Tweak Manifest::tweak_of(dilos::Slot slot) const {
  const u64 position = freshness::Shape::position_of(slot);
  return {slot, nodes[shape_.number_of_leaf(position / freshness::leaf_arity)].node.counter_of(
                    position % freshness::leaf_arity)};
}

}  // namespace farseal::handoff
