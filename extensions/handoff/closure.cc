#include "extensions/handoff/closure.h"

#include "base/posix/threads.h"
#include "crypto/gcrypt/engine.h"
#include "extensions/handoff/manifest.h"

namespace farseal::handoff {
namespace {

using dilos::Slot;
using secure::sealed_bytes;

std::vector<Run> runs_of(Region& region) {
  std::vector<Run> runs;
  region.for_each_sealed([&](u64 page, Slot slot, secure::Epoch epoch) {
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

// Imports the sender's keys, and renumbers each run's epoch to the one that its key has in `keys`.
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

// The cluster never saw these pages written, so it checks their copies by opening them.
std::vector<fabric::BorrowedPage> pages_to_borrow(Region& region, const Manifest& manifest) {
  std::vector<fabric::BorrowedPage> pages;
  for (const Run& run : manifest.runs) {
    region.pager().keys().share_with_link(run.epoch);
    for (Slot slot = run.slot; slot - run.slot < run.count; ++slot)
      pages.push_back({dilos::SlotTable::remote_address(slot), run.epoch, manifest.tweak_of(slot)});
  }
  return pages;
}

// Running out of room half way would stop this program, not just the hand-off. This waits because memory that
// has just been freed is reported only at the next heartbeat.
void await_room(fabric::Cluster& cluster, u64 extents) {
  for (const posix::Deadline patience(500'000'000); cluster.room_in_extents() < extents;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (patience.left_ms() == 0)
      posix::fail("it needs ", extents, " MiB, and the receiver's memory nodes and quota have room for ",
                  cluster.room_in_extents());
  }
}

// Each page is checked as it arrives, so that the sender does not give up the only good copy.
void receive_pages(Region& region, SealedLink& link, const Manifest& manifest) {
  const std::vector<Slot> slots = manifest.slots();
  const std::vector<secure::Epoch> epochs = manifest.epochs();
  secure::CpuEngine& engine = secure::require_cpu_engine();
  const posix::Mapping scratch = posix::Mapping::secret(page_bytes);
  bool intact = true;
  region.mover().write(slots, [&](size_t first, std::span<u8> bytes) {
    link.receive_raw(bytes);
    for (size_t offset = 0, index = first; offset < bytes.size(); offset += sealed_bytes, ++index) {
      intact &= engine.open(region.pager().keys().key(epochs[index]), manifest.tweak_of(slots[index]),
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
  if (waiting.depth < 1 || waiting.depth > freshness::deepest || waiting.tenant.back() != 0)
    posix::fail("its answer is garbled");
  const auto depth = static_cast<u32>(waiting.depth);
  Manifest manifest(depth);
  manifest.runs = runs_of(region);
  manifest.nodes.resize(manifest.node_count());

  Root& root = manifest.root;
  root.address = region.address;
  root.mode = mode;
  root.bytes = region.bytes().size();
  region.runtime().platform().fill_random(root.tree_key);
  region.runtime().platform().fill_random(root.loan_secret);
  copy_keys(region.pager().keys(), manifest.runs, root);
  region.pager().keys().start_epoch();
  region.forest().make_image(depth, root.tree_key, manifest.nodes);

  // Lent pages are not checked during the hand-off, so a transfer lends only if it can lend every replica.
  if (may_lend && region.cluster() != nullptr)
    manifest.loans = region.cluster()->lend(manifest.extents(), waiting.memory_nodes, waiting.tenant,
                                            root.loan_secret, mode == Mode::transfer);
  if (!manifest.loans.empty()) region.pager().freeze_slots();

  manifest.send(link);
  if (const std::string refusal = link.receive_verdict(); !refusal.empty()) posix::fail(refusal);
  if (link.receive<Pages>() == Pages::to_be_copied)
    region.mover().read(manifest.slots(),
                        [&](size_t /*first*/, std::span<u8> bytes) { link.send_raw(bytes); });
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

  Manifest manifest(region.forest().depth());
  manifest.receive(link, region.forest().room_for_pages(0));
  const Root& root = manifest.root;
  region.map(root.bytes);
  region.address = root.address;
  if (!region.forest().take_image(root.tree_key, manifest.nodes))
    posix::fail("a tree node failed its integrity check");
  take_keys(region.pager().keys(), root, manifest.runs);

  const std::vector<u64> extents = manifest.extents();
  const bool borrowed =
      cluster != nullptr && !manifest.loans.empty() &&
      cluster->borrow(extents, manifest.loans, root.loan_secret, pages_to_borrow(region, manifest));
  if (!borrowed && cluster != nullptr) await_room(*cluster, extents.size());
  {
    const linux_host::Runtime::Exclusive exclusive(region.runtime());
    for (const Run& run : manifest.runs)
      region.pager().adopt_sealed(exclusive, region.first_page() + run.page, run.slot, run.count, run.epoch,
                                  borrowed);
  }
  link.send_verdict("");
  link.send(borrowed ? Pages::borrowed : Pages::to_be_copied);
  if (!borrowed) receive_pages(region, link, manifest);
  return root.mode;
}

}  // namespace farseal::handoff
