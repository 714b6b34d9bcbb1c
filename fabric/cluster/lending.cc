// Sharing extents with another cluster, where they lie. No transfer for them is outstanding meanwhile.
#include <map>

#include "fabric/cluster/cluster.h"

namespace farseal::fabric {

std::vector<u64> Cluster::node_identities() const {
  std::vector<u64> identities;
  for (size_t number = 0; number < roster_.size(); ++number) {
    if (roster_[number].reach() == Reach::up) identities.push_back(roster_[number].identity());
  }
  return identities;
}

u64 Cluster::room_in_extents() {
  u64 rooms = 0;
  for (size_t number = 0; number < roster_.size(); ++number) {
    Member& member = roster_[number];
    if (member.reach() == Reach::up)
      rooms += member.available_bytes() / paging_chunk_bytes + member.free_rooms().size();
  }
  return rooms / shared_.replicas + shared_.extents.spares();
}

std::vector<Loan> Cluster::lend(std::span<const u64> parts, std::span<const u64> memory_nodes,
                                const wire::TenantName& tenant, const wire::Block& secret, bool every_copy) {
  std::map<u8, std::vector<Loan>> by_node;
  for (const u64 part : parts) {
    Extent* extent = shared_.extents.find(part);
    if (extent == nullptr) return {};
    std::vector<Copy> lent;
    lent.reserve(max_copies);
    {
      const Locked locked(extent->lock);
      if (extent->contents.ruined.any()) return {};
      for (Copy& copy : extent->copies) {
        if (copy.state != Copy::State::trusted || copy.room.handle == 0 || roster_.reach(copy) != Reach::up ||
            std::ranges::count(memory_nodes, roster_[copy.node].identity()) == 0) {
          if (every_copy && copy.is_current()) return {};
          continue;
        }
        copy.room.is_shared = true;
        lent.push_back(copy);
      }
    }
    if (lent.empty()) return {};
    for (const Copy& copy : lent)
      by_node[copy.node].push_back(
          {roster_[copy.node].identity(), 0, static_cast<u32>(part), copy.room.handle});
  }

  std::vector<Loan> loans;
  for (auto& [node, own] : by_node) {
    const bool offered =
        roster_[node].run_errand([&, &wanted = own](Allocator& allocator, const posix::Deadline& in_time) {
          std::vector<wire::Offer> offers;
          for (Loan& loan : wanted) {
            loan.session = allocator.session_id();
            offers.push_back({secret, loan.handle, wire::Gift::read_only, tenant});
          }
          allocator.offer(offers, in_time);
        });
    if (offered) std::ranges::copy(own, std::back_inserter(loans));
  }
  return loans;
}

bool Cluster::borrow(std::span<const u64> parts, std::span<const Loan> loans, const wire::Block& secret,
                     std::span<const BorrowedPage> pages) {
  std::map<u64, std::vector<Copy>> by_part;
  for (size_t number = 0; number < roster_.size(); ++number) {
    Member& member = roster_[number];
    std::vector<Loan> own;
    std::ranges::copy_if(loans, std::back_inserter(own),
                         [&](const Loan& loan) { return loan.memory_node == member.identity(); });
    if (own.empty()) continue;
    member.run_errand([&](Allocator& allocator, const posix::Deadline& in_time) {
      std::vector<wire::Claim> claims;
      claims.reserve(own.size());
      for (const Loan& loan : own) claims.push_back({secret, loan.session, loan.handle, 0});
      for (size_t index = 0; const wire::Chunk& chunk : allocator.claim(claims, in_time)) {
        const u32 part = own[index++].part;
        if (chunk.handle != 0)
          by_part[part].push_back(member.free_rooms().add_claimed_copy(
              {chunk.address, chunk.key, chunk.handle, true}, static_cast<u8>(number)));
      }
    });
  }

  const auto is_sound = [this](const auto& each) {
    return each.first < shared_.extents.parts() && each.second.size() <= max_copies;
  };
  const bool is_whole = by_part.size() == parts.size() && std::ranges::all_of(by_part, is_sound) &&
                        std::ranges::all_of(parts, [&](u64 part) { return by_part.contains(part); });
  std::map<u64, std::vector<SealedSlot>> slots_by_part;
  for (auto run = pages.begin(); is_whole && run != pages.end();) {
    const u64 part = run->remote / extent_bytes;
    std::vector<SealedSlot>& slots = slots_by_part[part];
    slots.reserve(slots_per_extent);
    for (; run != pages.end() && run->remote / extent_bytes == part; ++run)
      slots.push_back({run->remote, shared_.providers.seal_of(run->key, run->tweak)});
  }
  for (const auto& [part, found] : by_part) {
    Copies copies{};
    if (is_whole) std::ranges::copy(found, copies.begin());
    if (is_whole) shared_.extents.install(part, copies, slots_by_part[part]);
    for (size_t index = 0; !is_whole && index < found.size(); ++index)
      roster_[found[index].node].free_rooms().give_back(found[index]);
  }
  shared_.wake_keeper.raise();
  if (shared_.replicas > 1) shared_.wake_rebuilder.raise();
  return is_whole;
}

}  // namespace farseal::fabric
