#include "fabric/cluster/roster.h"

#include <set>

namespace farseal::fabric {
namespace {

constexpr u64 most_extents_ahead = 64;
constexpr size_t most_nodes_explained = 3;  // a message has room for no more
constexpr u64 least_distance_ns = 5'000'000;
constexpr u64 distance_ratio = 4;

}  // namespace

Roster::~Roster() {
  shared_.stopping.raise();
  shared_.channels_unused.raise();
}

Text Roster::explain() const {
  Text text;
  const size_t named = std::min(size(), most_nodes_explained);
  for (size_t number = 0; number < named; ++number)
    text.add(number == 0 ? "" : "; ", (*this)[number].explain());
  if (size() > named) text.add("; and ", size() - named, " more");
  return text;
}

void Roster::add(const NodeAddress& address) {
  members_[size()] = std::make_unique<Member>(shared_, static_cast<u8>(size()), address);
  size_.fetch_add(1, std::memory_order_release);
}

void Roster::add_named(const std::vector<std::string>& urls) {
  std::vector<NodeAddress> addresses;
  addresses.reserve(urls.size());
  for (const std::string& url : urls) addresses.push_back(NodeAddress::parse(url));
  for (const NodeAddress& address : addresses) add(address);
  named_ = size();
}

void Roster::follow_pool(std::vector<pool::Listing> listings) {
  std::ranges::stable_sort(listings, std::greater{}, &pool::Listing::free_bytes);
  std::vector<NodeAddress> newcomers;
  std::set<std::string> listed;
  for (const pool::Listing& listing : listings) {
    try {
      const NodeAddress address = NodeAddress::parse(listing.url);
      if (listed.insert(address.url()).second) newcomers.push_back(address);
    } catch (const std::runtime_error&) {
      continue;  // not one of ours
    }
  }
  for (size_t number = 0; number < size(); ++number) {
    const Text name = (*this)[number].name();
    const auto is_known = [&](const NodeAddress& address) { return address.url() == name.view(); };
    (*this)[number].set_listed(std::erase_if(newcomers, is_known) != 0 || number < named_);
  }
  for (const NodeAddress& address : newcomers) {
    const auto reassigned = [&](const std::unique_ptr<Member>& member) {
      return member->try_reassign(address);
    };
    if (std::ranges::none_of(std::span(members_).first(size()), reassigned) && size() < max_nodes)
      add(address);
  }
}

const Member* Roster::original_of(const Member& member) const {
  for (size_t number = 0; number < size() && member.has_joined(); ++number) {
    const Member& other = (*this)[number];
    if (other.identity() == member.identity() && other.arrival() < member.arrival()) return &other;
  }
  return nullptr;
}

u64 Roster::capacity_bytes() const {
  u64 bytes = 0;
  for (size_t number = 0; number < size(); ++number) {
    Member& member = (*this)[number];
    if (!member.is_connected() || original_of(member) != nullptr) continue;
    bytes += std::min(member.available_bytes(), largest_far_bytes) +
             (member.free_rooms().copies() + member.free_rooms().size()) * paging_chunk_bytes;
  }
  return bytes / shared_.replicas;
}

std::vector<u8> Roster::by_preference() const {
  std::vector<std::tuple<bool, bool, u64, u8>> ranked;
  for (size_t number = 0; number < size(); ++number) {
    Member& member = (*this)[number];
    if (member.has_joined() && !member.is_draining() && original_of(member) == nullptr)
      ranked.emplace_back(member.reach() == Reach::slow, member.is_distrusted(), member.free_rooms().copies(),
                          number);
  }
  std::ranges::sort(ranked);
  std::vector<u8> numbers;
  numbers.reserve(ranked.size());
  for (const auto& entry : ranked) numbers.push_back(std::get<u8>(entry));
  return numbers;
}

// One, and more while they are going fast.
u64 Roster::spares_wanted() {
  const ExtentTable& extents = shared_.extents;
  if (const u64 now_ns = shared_.now_ns(); std::exchange(paced_ns_, now_ns) != now_ns)
    taken_at_ticks_ = {extents.ever_taken(), taken_at_ticks_[0]};
  const u64 taken = extents.ever_taken();
  if (const u64 forecast = extents.forecast; forecast > taken && shared_.allocation != Allocation::fixed)
    return std::min(forecast - taken, most_extents_ahead);
  if (taken == 0 && extents.waits() == 0) return 0;
  return std::min(
      {1 + extents.ever_taken() - taken_at_ticks_[1], 1 + extents.in_use() / 128, most_extents_ahead});
}

u64 Roster::fewest_free_rooms() const {
  u64 least = ExtentTable::max_extents;
  for (size_t number = 0; number < size(); ++number) {
    if ((*this)[number].has_joined()) least = std::min(least, (*this)[number].free_rooms().size());
  }
  return least;
}

void Roster::keep_at_most(u64 spares) {
  for (const Copy& copy : shared_.extents.vacate(spares)) (*this)[copy.node].free_rooms().give_back(copy);
}

void Roster::keep_spares() {
  ExtentTable& extents = shared_.extents;
  const u64 reserve = round_up(shared_.bytes_to_reserve(), extent_bytes) / extent_bytes;
  const u64 needed = std::max(spares_wanted(), reserve);
  // Grants are kept anyway, so they may as well be ready.
  const bool keeps_grants = shared_.allocation == Allocation::fixed && needed != 0;
  const u64 wanted = keeps_grants ? std::max(needed, extents.spares() + fewest_free_rooms()) : needed;
  // With slack either way while they are going, so that a round trip brings several and none is freed in
  // vain.
  const bool is_growing = extents.ever_taken() != taken_at_ticks_[1];
  // The reserve shrinks just before a write takes from it.
  keep_at_most(std::max(is_growing ? 2 * wanted : wanted, reserve != 0 ? reserve + 1 : 0));
  extents.low_water = wanted / 2;
  is_refilling_ |= extents.spares() <= wanted / 2 || extents.spares() < reserve;
  // A spare that is taken meanwhile is no reason to ask for another grant.
  const auto goal = [&] { return keeps_grants && fewest_free_rooms() == 0 ? needed : wanted; };
  while (is_refilling_ && extents.spares() < goal() &&
         place_next(wanted - extents.spares(), extents.spares() < reserve)) {
  }
  is_refilling_ &= extents.spares() < wanted;
  const bool are_rooms_needed = is_refilling_ || shared_.counters.unprotected_bytes.get() != 0;
  for (size_t number = 0; number < size(); ++number) (*this)[number].trim(are_rooms_needed ? wanted + 1 : 0);
}

bool Roster::place_next(u64 wanted, bool is_for_reserve) {
  ExtentTable& extents = shared_.extents;
  const u64 waits = extents.waits();
  const std::vector<u8> preferred = by_preference();
  const u64 nodes = std::max<u64>(preferred.size(), 1);
  const u64 share = (wanted * shared_.replicas + nodes - 1) / nodes;
  std::vector<u8> chosen;
  bool none_is_awaited = true;
  bool has_hope = false;
  const auto consider = [&](u8 number) {
    const Member::Supply supply = (*this)[number].supply(share);
    has_hope |= supply != Member::Supply::none;
    none_is_awaited &= supply != Member::Supply::coming;
    if (supply <= Member::Supply::coming) chosen.push_back(number);
  };
  for (const u8 number : preferred) {
    if ((*this)[number].reach() == Reach::slow && !chosen.empty()) break;
    if (chosen.size() < shared_.replicas) consider(number);
  }
  // A node that is draining is better than none.
  for (size_t number = 0; number < size() && chosen.size() < shared_.replicas; ++number) {
    if ((*this)[number].is_draining()) consider(static_cast<u8>(number));
    has_hope |= (*this)[number].is_expected();
  }
  shared_.last_unsatisfiable_wait = has_hope ? 0 : waits;
  if (!none_is_awaited) return false;
  // Fewer copies than were asked for are a last resort, so only for a write that waits, or for the reserve.
  if (chosen.size() < shared_.replicas && !extents.is_awaited() && !is_for_reserve) return false;

  Copies copies{};
  size_t count = 0;
  for (const u8 number : chosen) {
    if (const std::optional<Copy> copy = (*this)[number].free_rooms().take(number)) copies[count++] = *copy;
  }
  if (count == 0) return false;
  extents.add_spare(copies);
  if (count < shared_.replicas || (*this)[chosen.back()].is_draining()) shared_.wake_rebuilder.raise();
  return true;
}

void Roster::compare_speeds() {
  u64 quickest_ns = ~u64{0};
  for (size_t number = 0; number < size(); ++number) {
    const Member& member = (*this)[number];
    if (member.reach() == Reach::up) quickest_ns = std::min(quickest_ns, member.usual_round_trip_ns());
  }
  for (size_t number = 0; number < size() && shared_.replicas > 1; ++number) {
    Member& member = (*this)[number];
    const u64 own_ns = member.usual_round_trip_ns();
    member.set_distant(quickest_ns != 0 && own_ns > least_distance_ns &&
                       own_ns / distance_ratio > quickest_ns);
  }
}

bool Roster::report_changes() {
  bool has_grown = false;
  u64 present = 0;
  for (size_t number = 0; number < size(); ++number) {
    Member& member = (*this)[number];
    const Reach reach = member.reach();
    if (reach == Reach::awaited || reach == Reach::slow || in_reach_[number] == (reach == Reach::up))
      continue;
    in_reach_[number] = reach == Reach::up;
    shared_.wake_rebuilder.raise();
    // Or a program could come to depend on a node that it had nothing on.
    if (!in_reach_[number]) keep_at_most(0);
    if (in_reach_[number]) {
      has_grown = true;
      if (std::exchange(reported_lost_[number], false))
        shared_.log("memory node ", member.name(), " is back");
    } else if (!member.is_draining() || member.free_rooms().copies() != 0) {
      reported_lost_[number] = true;
      shared_.counters.nodes_lost.add();
      shared_.log("warning: ", member.explain());
    }
  }
  for (size_t number = 0; number < size(); ++number)
    present += in_reach_[number] && original_of((*this)[number]) == nullptr ? 1 : 0;
  shared_.counters.memory_nodes.set(present);
  return has_grown;
}

}  // namespace farseal::fabric
