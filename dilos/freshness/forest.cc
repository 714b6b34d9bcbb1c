#include "dilos/freshness/forest.h"

#include "base/locked_patiently.h"

namespace farseal::freshness {
namespace {

using fabric::Opcode;
using secure::sealed_bytes;

// Returns the remote address of the first tree node. Tree nodes go at the top of the link's address range,
// above the pages.
u64 nodes_address_for(Platform& platform, const fabric::Link& link, Shape shape) {
  const u64 slots = std::min<u64>(link.node_bytes() / sealed_bytes, ~u32{0});
  const u64 nodes = shape.nodes_for((slots / fabric::slots_per_extent + 1) * leaves_per_extent);
  const u64 left = slots - std::min(slots, nodes / nodes_per_slot + 1);
  const u64 for_pages = link.takes_extents_back() ? round_down(left, fabric::slots_per_extent) : left;
  if (for_pages == 0)
    platform.stop(Text("memory node ", link.node_name(), " has too little room for counter trees"));
  return for_pages * sealed_bytes;
}

Node full_inner_node() {
  Node node{};
  std::fill_n(node.local.begin(), inner_arity, 1);
  return node;
}

}  // namespace

Forest* Forest::create_if_enabled(Platform& platform, fabric::Link& link, ForestSettings settings,
                                  u64 local_bytes, u64 timeout_ns, dilos::Counters& counters) {
  if (settings.freshness != Freshness::tree) return nullptr;
  Forest& forest = platform.construct<Forest>(platform, link, settings, timeout_ns, counters);
  forest.follows_cap_ = settings.cache_bytes == 0;
  forest.fit_to(local_bytes);
  return &forest;
}

void Forest::fit_to(u64 local_bytes) {
  const LockedPatiently locked(lock_, platform_);
  const u32 capacity = entries_in(std::clamp(local_bytes / 128, 64 * kib, largest_cache_bytes));
  if (!follows_cap_ || capacity <= capacity_) return;
  for (u32 index = 1; index <= used_; ++index) bucket_of(entry(index).number) = 0;
  capacity_ = capacity;
  for (u32 index = 1; index <= used_; ++index)
    entry(index).next_in_bucket = std::exchange(bucket_of(entry(index).number), index);
}

Forest::Forest(Platform& platform, fabric::Link& link, const ForestSettings& settings, u64 timeout_ns,
               dilos::Counters& counters)
    : platform_(platform),
      link_(link),
      counters_(counters),
      depth_(settings.depth),
      shape_(settings.depth),
      highest_local_(settings.highest_local_counter),
      nodes_address_(nodes_address_for(platform, link, shape_)),
      capacity_(entries_in(std::max(settings.cache_bytes, smallest_cache_bytes))),
      queue_pair_(secure::require_queue_pair(platform, link, 1)),
      patience_(secure::patience_with(platform, link, timeout_ns)),
      buffer_(platform.allocate_dma(sealed_bytes)),
      key_(static_cast<secure::Cmac*>(platform.allocate_secret(sizeof(secure::Cmac)))),
      roots_(platform),
      blocks_(platform),
      buckets_(platform) {
  secure::Block raw{};
  platform.fill_random(raw);
  new (key_) secure::Cmac(raw);
  wipe(raw.data(), raw.size());
}

std::optional<secure::Tweak> Forest::advance(u32 slot, u32 /*previous*/) {
  const LockedPatiently locked(lock_, platform_);
  const u64 position = Shape::position_of(slot);
  Entry& counters = leaf(position / leaf_arity);
  u16& local = counters.node.local[position % leaf_arity];
  if (local == highest_local_) {
    counters_.tree_overflows.add();
    return std::nullopt;
  }
  ++local;
  counters.is_dirty = true;
  return secure::Tweak{slot, counters.node.counter_of(position % leaf_arity)};
}

secure::Tweak Forest::expected(u32 slot) {
  const LockedPatiently locked(lock_, platform_);
  const u64 position = Shape::position_of(slot);
  return {slot, leaf(position / leaf_arity).node.counter_of(position % leaf_arity)};
}

void Forest::renew(u32 slot) {
  const LockedPatiently locked(lock_, platform_);
  const u64 first = round_down(Shape::position_of(slot) / leaf_arity, leaves_per_extent);
  for (u64 index = first; index < first + leaves_per_extent; ++index) {
    Entry& counters = leaf(index);
    counters.node = {counters.node.global + 1, {}};
    counters.is_dirty = true;
  }
}

u64& Forest::root(u64 subtree) {
  if (const u64 bytes = (subtree + 1) * sizeof(u64); bytes > counters_.tree_root_bytes.get())
    counters_.tree_root_bytes.set(bytes);
  return roots_[subtree];
}

u32 Forest::find(u64 number) {
  u32 index = bucket_of(number);
  while (index != 0 && entry(index).number != number) index = entry(index).next_in_bucket;
  return index;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
u32 Forest::load(u64 number, const Node* known) {
  if (const u32 index = find(number)) {
    entry(index).was_used = true;
    return index;
  }
  const u32 parent = shape_.is_top(number) ? 0 : load(shape_.parent_of(number));
  if (parent != 0) ++entry(parent).cached_children;
  const u32 index = free_entry();  // first: an eviction may change the parent's counters
  const u64 counter = parent != 0 ? entry(parent).node.counter_of(shape_.place_in_parent(number))
                                  : root(shape_.subtree_of(number));
  const Node node = known != nullptr ? *known : counter != 0 ? fetch(number, counter) : Node{};
  entry(index) = {node, static_cast<u32>(number), std::exchange(bucket_of(number), index), parent, 0, false,
                  true};
  return index;
}

u32 Forest::free_entry() {
  if (used_ < capacity_) {
    counters_.tree_cache_bytes.set(++used_ * sizeof(Entry));
    return used_;
  }
  do {
    hand_ = hand_ % capacity_ + 1;
  } while (entry(hand_).cached_children != 0 || std::exchange(entry(hand_).was_used, false));
  Entry& victim = entry(hand_);
  if (victim.is_dirty) write_back(victim);
  if (victim.parent != 0) --entry(victim.parent).cached_children;
  u32* link = &bucket_of(victim.number);
  while (*link != hand_) link = &entry(*link).next_in_bucket;
  *link = victim.next_in_bucket;
  return hand_;
}

void Forest::write_back(Entry& dirty) {
  if (dirty.parent == 0) return store(dirty.number, ++root(shape_.subtree_of(dirty.number)), dirty.node);
  Entry& parent = entry(dirty.parent);
  const u64 place = shape_.place_in_parent(dirty.number);
  if (parent.node.local[place] == highest_local_) restart_counters(parent, dirty.number - place, place);
  ++parent.node.local[place];
  parent.is_dirty = true;
  store(dirty.number, parent.node.counter_of(place), dirty.node);
}

// Called when a local counter is exhausted. Advancing the global counter changes every child's counter, so
// each written child but `except` is stored again with a new MAC.
void Forest::restart_counters(Entry& parent, u64 first_child, u64 except) {
  counters_.tree_overflows.add();
  const Node old = std::exchange(parent.node, {parent.node.global + 1, {}});
  for (u64 place = 0; place < inner_arity; ++place) {
    if (place == except || old.local[place] == 0) continue;
    parent.node.local[place] = 1;
    store(first_child + place, parent.node.counter_of(place),
          fetch(first_child + place, old.counter_of(place)));
  }
}

fabric::Completion Forest::move(Opcode opcode, u64 number, u64 count, fabric::CopySet bad_copies) {
  const fabric::WorkRequest request{.opcode = opcode,
                                    .length = count * sizeof(StoredNode),
                                    .local = buffer_.address,
                                    .remote = nodes_address_ + number / nodes_per_slot * sealed_bytes +
                                              number % nodes_per_slot * sizeof(StoredNode),
                                    .bad_copies = bad_copies};
  if (!queue_pair_.post({&request, 1})) platform_.stop(Text("the counter trees' queue is full"));
  patience_.renew();
  for (u64 turns = 0;; ++turns) {
    if (const auto completion = secure::poll_or_stop(platform_, link_, queue_pair_, patience_))
      return *completion;
    platform_.relax(turns);
  }
}

Node Forest::fetch(u64 number, u64 counter) {
  counters_.tree_fetches.add();
  for (fabric::CopySet bad_copies = 0;;) {
    const fabric::Completion completion = move(Opcode::read, number, 1, bad_copies);
    if (completion.status != fabric::Status::success) break;
    StoredNode stored{};
    __builtin_memcpy(&stored, buffer_.data, sizeof(stored));
    if (secure::same_tag(stored.mac, mac_of(*key_, number, counter, stored.node))) return stored.node;
    counters_.integrity_failures.add();
    if (completion.copy == 0) break;
    bad_copies |= completion.copy;
  }
  const Text node("integrity check failed for node ", number, " of the counter trees: ");
  if (const char* blame = queue_pair_.failure()) platform_.stop(Text(node, blame));
  platform_.stop(
      Text(node, "memory node ", link_.node_name(), " returned altered, misplaced or stale bytes"));
}

void Forest::store(u64 number, u64 counter, const Node& node) {
  counters_.tree_writebacks.add();
  new (buffer_.data) StoredNode{node, mac_of(*key_, number, counter, node)};
  move(Opcode::write, number, 1);
}

void Forest::make_image(u32 depth, const secure::Block& key, std::span<StoredNode> image) {
  const LockedPatiently locked(lock_, platform_);
  const Shape theirs(depth);
  const secure::Cmac cmac(key);
  for (u64 number = 0; number < image.size(); ++number) {
    const Node node = theirs.is_leaf(number) ? leaf(theirs.leaf_at(number)).node : full_inner_node();
    image[number] = {node, mac_of(cmac, number, 1, node)};
  }
}

bool Forest::take_image(const secure::Block& key, std::span<const StoredNode> image) {
  const LockedPatiently locked(lock_, platform_);
  const secure::Cmac cmac(key);
  for (u64 number = 0; number < image.size(); ++number) {
    if (!secure::same_tag(image[number].mac, mac_of(cmac, number, 1, image[number].node))) return false;
  }
  *key_ = cmac;
  for (u64 first = 0; first < image.size(); first += nodes_per_slot) {
    const u64 count = std::min(nodes_per_slot, image.size() - first);
    __builtin_memcpy(buffer_.data, &image[first], count * sizeof(StoredNode));
    move(Opcode::write, first, count);
  }
  for (u64 subtree = 0; subtree < shape_.subtree_of(image.size()); ++subtree) root(subtree) = 1;
  for (u64 number = 0; number < std::min<u64>(image.size(), capacity_); ++number)
    load(number, &image[number].node);
  return true;
}

}  // namespace farseal::freshness
