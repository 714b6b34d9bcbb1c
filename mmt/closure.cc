#include "mmt/closure.h"

#include "posix/random.h"
#include "posix/threads.h"
#include "secure_path/engines/gcrypt_engine.h"

namespace farseal::mmt {
namespace {

using dilos::Slot;
using fabric::slots_per_extent;
using secure::sealed_bytes;

constexpr u64 most_slots = ~Slot{0};

// What both sides work out from the runs.
struct Layout {
  Layout(const std::vector<Run>& runs, u32 depth) : shape(depth) {
    std::vector<bool> is_used;
    for (const Run& run : runs) {
      const u64 last = (u64{run.slot} + run.count - 2) / slots_per_extent;
      is_used.resize(std::max(is_used.size(), last + 1));
      for (u64 extent = (run.slot - 1) / slots_per_extent; extent <= last; ++extent) is_used[extent] = true;
    }
    for (u64 extent = 0; extent < is_used.size(); ++extent) {
      if (is_used[extent]) extents.push_back(extent);
    }
    nodes.resize(shape.nodes_for(is_used.size() * leaves_per_extent));
  }

  std::span<u8> node_bytes() {
    return {reinterpret_cast<u8*>(nodes.data()), nodes.size() * sizeof(StoredNode)};
  }

  secure::Tweak tweak_of(Slot slot) const {
    const u64 position = Shape::position_of(slot);
    return {slot, nodes[shape.number_of_leaf(position / leaf_arity)].node.counter_of(position % leaf_arity)};
  }

  Shape shape;
  std::vector<u64> extents;
  std::vector<StoredNode> nodes;
};

template <typename Value>
std::vector<Value> for_each_slot(const std::vector<Run>& runs, Value (*value_of)(const Run&, u32)) {
  std::vector<Value> values;
  for (const Run& run : runs) {
    for (u32 index = 0; index < run.count; ++index) values.push_back(value_of(run, index));
  }
  return values;
}

std::vector<Slot> slots_of(const std::vector<Run>& runs) {
  return for_each_slot<Slot>(runs, [](const Run& run, u32 index) { return run.slot + index; });
}

std::vector<Run> runs_of(Region& region) {
  std::vector<Run> runs;
  region.pager().for_each_sealed(
      region.first_page(), region.page_count(), [&](u64 page, Slot slot, secure::Epoch epoch) {
        page -= region.first_page();
        if (Run* last = runs.empty() ? nullptr : &runs.back();
            last != nullptr && last->page + last->count == page && last->slot + last->count == slot &&
            last->epoch == epoch && last->count != 0xffff) {
          ++last->count;
        } else {
          runs.push_back({page, slot, 1, epoch});
        }
      });
  return runs;
}

void copy_keys(secure::KeyRing& keys, const std::vector<Run>& runs, Root& root) {
  for (const Run& run : runs) {
    PageKeyBytes& copy = root.keys[run.epoch];
    if (copy.length != 0) continue;
    const secure::PageKey& key = keys.key(run.epoch);
    copy.length = static_cast<u8>(key.raw().size());
    copy.cipher = key.cipher();
    copy_secret(copy.raw.data(), key.raw().data(), copy.length);
  }
}

void check(const Root& root, const std::vector<Run>& runs, Region& region) {
  if (root.mode != Mode::transfer && root.mode != Mode::read_only_copy) posix::fail("its mode is unknown");
  u64 next_page = 0;
  for (const Run& run : runs) {
    if (run.page < next_page || run.count == 0 || run.slot == dilos::no_slot ||
        !fits_within(run.page, run.count, region.page_count()) || run.epoch >= root.keys.size() ||
        root.keys[run.epoch].length == 0 || root.keys[run.epoch].length > secure::xts256_key_bytes)
      posix::fail("its slot map is garbled");
    if ((u64{run.slot} + run.count - 1) * sealed_bytes > region.forest().room_for_pages(0))
      posix::fail("the receiver's memory node is too small for it (raise --memnode-size)");
    next_page = run.page + run.count;
  }
}

// Gives the runs the epochs that their keys have here.
void take_keys(secure::KeyRing& keys, const Root& root, std::vector<Run>& runs) {
  std::array<std::optional<secure::Epoch>, fabric::max_keys> epochs;
  for (Run& run : runs) {
    const PageKeyBytes& key = root.keys[run.epoch];
    if (!epochs[run.epoch])
      epochs[run.epoch] = keys.take_foreign(std::span(key.raw).first(key.length), key.cipher);
    if (!epochs[run.epoch]) posix::fail("it has a bad key, or too many");
    run.epoch = *epochs[run.epoch];
  }
}

// Running out half way would stop this program, and not only the hand-off. Memory that has just been freed
// shows after a heartbeat.
void await_room(fabric::Cluster& cluster, u64 extents) {
  for (const posix::Deadline patience(500'000'000); cluster.room_in_extents() < extents;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (patience.left_ms() == 0)
      posix::fail("it needs ", extents, " MiB, and the receiver's memory nodes and quota have room for ",
                  cluster.room_in_extents());
  }
}

// Each page is checked on its way, so that the sender does not give up the only good copy.
void receive_pages(Region& region, SealedLink& link, const std::vector<Run>& runs, const Layout& layout) {
  const std::vector<Slot> slots = slots_of(runs);
  const auto epochs =
      for_each_slot<secure::Epoch>(runs, [](const Run& run, u32 /*index*/) { return run.epoch; });
  secure::CpuEngine& engine = secure::require_cpu_engine();
  const posix::Mapping scratch = posix::Mapping::secret(page_bytes);
  bool intact = true;
  region.mover().write(slots, [&](size_t first, std::span<u8> bytes) {
    link.receive_raw(bytes);
    for (size_t offset = 0, index = first; offset < bytes.size(); offset += sealed_bytes, ++index) {
      intact &= engine.open(region.pager().keys().key(epochs[index]), layout.tweak_of(slots[index]),
                            &bytes[offset], scratch.data());
    }
  });
  wipe(scratch.data(), scratch.size());
  if (!intact) posix::fail(bad_page);
}

}  // namespace

void send_closure(Region& region, SealedLink& link, Mode mode, bool may_lend) {
  const posix::SignalsBlocked quiet;
  const auto waiting = link.receive<Waiting>();
  if (waiting.depth < 1 || waiting.depth > deepest || waiting.tenant.back() != 0)
    posix::fail("its answer is garbled");
  const auto depth = static_cast<u32>(waiting.depth);
  const std::vector<Run> runs = runs_of(region);
  Layout layout(runs, depth);

  Root root;
  root.address = region.address;
  root.mode = mode;
  root.bytes = region.bytes().size();
  region.runtime().platform().fill_random(root.tree_key);
  region.runtime().platform().fill_random(root.loan_secret);
  copy_keys(region.pager().keys(), runs, root);
  region.pager().keys().start_epoch();
  region.forest().make_image(depth, root.tree_key, layout.nodes);

  std::vector<fabric::Loan> loans;
  // Nobody checks a lent page, so a transfer must not leave a replica behind.
  if (may_lend && region.cluster() != nullptr)
    loans = region.cluster()->lend(layout.extents, waiting.memory_nodes, waiting.tenant, root.loan_secret,
                                   mode == Mode::transfer);
  if (!loans.empty()) region.pager().freeze_slots();

  link.send_bytes({reinterpret_cast<const u8*>(&root), sizeof(root)});
  link.send_list(runs);
  link.send_list(loans);
  link.send_raw(layout.node_bytes());
  if (const std::string refusal = link.receive_verdict(); !refusal.empty()) posix::fail(refusal);
  if (link.receive<Pages>() == Pages::to_be_copied)
    region.mover().read(slots_of(runs), [&](size_t /*first*/, std::span<u8> bytes) { link.send_raw(bytes); });
}

Mode receive_closure(Region& region, SealedLink& link) {
  const posix::SignalsBlocked quiet;
  fabric::Cluster* cluster = region.cluster();
  Waiting waiting{region.forest().depth(), {}, {}};
  if (cluster != nullptr) {
    cluster->tenant().copy(waiting.tenant.data(), wire::longest_tenant_name);
    std::ranges::copy(cluster->node_identities(), waiting.memory_nodes.begin());
  }
  link.send(waiting);

  Root root;
  link.receive_bytes({reinterpret_cast<u8*>(&root), sizeof(root)});
  std::vector<Run> runs = link.receive_list<Run>(std::min(most_slots, root.bytes / page_bytes + 1));
  const auto loans = link.receive_list<fabric::Loan>(most_slots / slots_per_extent * fabric::max_copies);
  region.map(root.bytes);
  region.address = root.address;
  check(root, runs, region);
  Layout layout(runs, region.forest().depth());
  link.receive_raw(layout.node_bytes());
  if (!region.forest().take_image(root.tree_key, layout.nodes))
    posix::fail("a tree node failed its integrity check");
  take_keys(region.pager().keys(), root, runs);

  const bool borrowed =
      cluster != nullptr && !loans.empty() && cluster->borrow(layout.extents, loans, root.loan_secret);
  if (!borrowed && cluster != nullptr) await_room(*cluster, layout.extents.size());
  for (const Run& run : runs)
    region.pager().adopt_sealed(region.first_page() + run.page, run.slot, run.count, run.epoch, borrowed);
  link.send_verdict("");
  link.send(borrowed ? Pages::borrowed : Pages::to_be_copied);
  if (!borrowed) receive_pages(region, link, runs, layout);
  return root.mode;
}

}  // namespace farseal::mmt
