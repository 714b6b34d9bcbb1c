// The cluster's members, and the choice among them of where a copy goes.
#pragma once

#include "fabric/cluster/member.h"
#include "fabric/etcd/pool.h"

namespace farseal::fabric {

class Roster {
 public:
  explicit Roster(SharedState& shared) : shared_(shared) {}
  ~Roster();

  // Safe on the fault path. A member never moves.
  size_t size() const { return size_.load(std::memory_order_acquire); }
  Member& operator[](size_t number) const { return *members_[number]; }
  Reach reach(const Copy& copy) const { return (*this)[copy.node].reach(copy); }
  // What is wrong with each member.
  Text explain() const;

  // Those that were named come first, and stay.
  void add_named(const std::vector<std::string>& urls);
  void follow_pool(std::vector<pool::Listing> listings);
  bool is_named(const Member& member) const { return member.number() < named_; }
  // Null unless another member reached the same node first, under another address. Only that one is used.
  const Member* original_of(const Member& member) const;
  // What the nodes in reach hold for us and had room for when they were last heard, in one copy.
  u64 capacity_bytes() const;

  // Members that are not draining: those that hold the least first, then the distrusted, and the slow last.
  std::vector<u8> by_preference() const;
  // Gives back the extents that were released, and places as many spares as will soon be needed.
  void keep_spares();
  // Logs the members that have gone or come back. True if one has come.
  bool report_changes();
  // Marks the members that answer much later than the quickest.
  void compare_speeds();

 private:
  u64 spares_wanted();
  u64 fewest_free_rooms() const;
  void keep_at_most(u64 spares);
  bool place_next(u64 wanted, bool is_for_reserve);
  void add(const NodeAddress& address);

  SharedState& shared_;
  std::array<std::unique_ptr<Member>, max_nodes> members_;
  std::atomic<size_t> size_{0};
  size_t named_ = 0;
  bool is_refilling_ = false;
  u64 paced_ns_ = 0;
  std::array<u64, 2> taken_at_ticks_{};  // the last, and the one before
  std::array<bool, max_nodes> in_reach_{};
  std::array<bool, max_nodes> reported_lost_{};
};

}  // namespace farseal::fabric
