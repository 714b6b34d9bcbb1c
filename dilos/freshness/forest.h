// The integrity forest: each slot's write counter, in trees that live on the memory nodes behind a bounded
// cache. Only the roots are trusted. A page's tweak is its slot's number and that counter.
#pragma once

#include "dilos/counters.h"
#include "dilos/freshness/tree.h"
#include "secure_path/offload.h"
#include "secure_path/version_store.h"

namespace farseal::freshness {

enum class Freshness : u8 { local, tree };
inline constexpr std::array<const char*, 2> freshness_names{"local", "tree"};
inline constexpr u64 smallest_cache_bytes = 4 * kib;
inline constexpr u64 largest_cache_bytes = 16 * gib;

struct ForestSettings {
  Freshness freshness = Freshness::local;
  u32 depth = default_depth;
  u64 cache_bytes = 0;  // 0 for a share of the local memory
  u16 highest_local_counter = 0xffff;
};

// All methods are thread-safe. A cache miss blocks the caller until the tree node arrives, and any failure
// stops the program.
class Forest final : public secure::VersionStore {
 public:
  // Creates a forest if the settings ask for Freshness::tree, and returns null otherwise.
  static Forest* create_if_enabled(Platform& platform, fabric::Link& link, ForestSettings settings,
                                   u64 local_bytes, u64 timeout_ns, dilos::Counters& counters);
  Forest(Platform& platform, fabric::Link& link, const ForestSettings& settings, u64 timeout_ns,
         dilos::Counters& counters);

  std::optional<secure::Tweak> advance(u32 slot, u32 previous) override;
  secure::Tweak expected(u32 slot) override;
  void renew(u32 slot) override;
  // A cache that was sized from the cap grows with it. It does not shrink, since tables are never freed.
  void fit_to(u64 local_bytes) override;
  u64 room_for_pages(u64 /*node_bytes*/) const override { return nodes_address_; }

  u32 depth() const { return depth_; }

  // Acquires the forest's first extent and its connection before they are needed. The forest must never have
  // been used.
  void take_room() { store(0, 0, {}); }

  // An image is a forest's first nodes, with every root and inner counter at 1. make_image() writes an image
  // of this forest's leaves as trees of the given depth. Its MACs use `key` and not this forest's key, so the
  // receiver cannot forge this forest's nodes.
  void make_image(u32 depth, const secure::Block& key, std::span<StoredNode> image);
  // Loads an image into this forest, which must never have been used. Returns false, and changes nothing,
  // unless every node's MAC is valid under `key`.
  [[nodiscard]] bool take_image(const secure::Block& key, std::span<const StoredNode> image);

 private:
  // A node is cached only while its parent is, so a write-back always finds the parent's counters in the
  // cache.
  struct Entry {
    Node node;
    u32 number;
    u32 next_in_bucket;  // entries are numbered from 1, and 0 means none
    u32 parent;
    u16 cached_children;
    bool is_dirty;
    bool was_used;
  };

  static constexpr u64 entries_per_block = page_bytes / sizeof(Entry);
  struct alignas(page_bytes) Block {
    std::array<Entry, entries_per_block> entries;
  };

  static u32 entries_in(u64 bytes) { return static_cast<u32>(bytes / page_bytes * entries_per_block - 1); }
  Entry& entry(u32 index) { return blocks_[index / entries_per_block].entries[index % entries_per_block]; }
  u32& bucket_of(u64 number) { return buckets_[number % capacity_]; }
  u32 find(u64 number);
  u32 load(u64 number, const Node* known = nullptr);
  Entry& leaf(u64 index) { return entry(load(shape_.number_of_leaf(index))); }
  u32 free_entry();
  void write_back(Entry& dirty);
  void restart_counters(Entry& parent, u64 first_child, u64 except);

  Node fetch(u64 number, u64 counter);
  void store(u64 number, u64 counter, const Node& node);
  fabric::Completion move(fabric::Opcode opcode, u64 number, u64 count, fabric::CopySet bad_copies = 0);
  u64& root(u64 subtree);

  Platform& platform_;
  fabric::Link& link_;
  dilos::Counters& counters_;
  u32 depth_;
  Shape shape_;
  u16 highest_local_;
  u64 nodes_address_;  // the remote address of node 0
  u32 capacity_;
  bool follows_cap_ = false;
  fabric::QueuePair& queue_pair_;
  Patience patience_;
  DmaBuffer buffer_;
  secure::Cmac* key_;

  SpinLock lock_;
  SparseArray<u64, 27> roots_;
  SparseArray<Block, 27> blocks_;
  SparseArray<u32, 27> buckets_;
  u32 used_ = 0;
  u32 hand_ = 0;
};

}  // namespace farseal::freshness
