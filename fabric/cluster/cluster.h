// Memory nodes on the network, as one link. It stripes the pager's slots over them in extents, keeps copies
// of each, and rides out the loss of connections and nodes. docs/memory-nodes.md has the rules.
#pragma once

#include "fabric/cluster/attendance.h"
#include "fabric/cluster/loan.h"
#include "fabric/cluster/queue.h"
#include "fabric/cluster/rebuilder.h"
#include "fabric/cluster/reporter.h"

namespace farseal::fabric {

class Cluster final : public Link {
 public:
  // launch::Options has checked these against each other.
  struct Settings {
    std::vector<std::string> nodes{};
    std::string pool{};
    std::string credential{};  // the file
    Credential tenant{};       // used if there is no such file
    u64 replicas = 1;
    u64 timeout_ns = 5'000'000'000;
    u64 outage_ns = 0;  // how long a node that nothing can replace is waited for, if longer than the timeout
    u64 most_bytes = largest_far_bytes;  // of one copy
    Transport::Settings transport{};
    Allocation allocation = Allocation::onesided;
    // A disk outlives a transfer that fails, and has the tables for `most_bytes` from the start.
    bool is_for_disk = false;
    // How much room to hold ready, while the nodes have it, so that other tenants cannot take it.
    std::function<u64()> bytes_to_reserve = [] { return 0; };
    SpareRoom* spare_room = nullptr;  // kept up to date, if it is given
    // Is told how much the nodes can hold in one copy: at the start, and from the keeper's thread when a node
    // that joins adds to it.
    std::function<void(u64)> on_capacity = [](u64) {};
    // How long the start goes on trying nodes that do not answer. Each gets one try anyway.
    u64 start_patience_ns = 0;
    bool takes_keys = true;  // else the pager must seal its own pages
    bool scrubs = true;
  };

  // Throws unless there is a node for each replica. The other nodes are used as they answer.
  Cluster(const Settings& settings, NodeCounters& counters);
  ~Cluster();

  QueuePair* create_queue_pair(size_t work_requests) override;
  const char* node_name() const override { return name_.c_str(); }
  u64 node_bytes() const override { return most_bytes_; }
  bool watches_its_nodes() const override { return true; }
  size_t most_queue_pairs() const override { return shared_.channels - 1; }
  size_t queue_pairs() const { return queue_count_; }
  bool takes_extents_back() const override { return true; }
  bool fails_transfers_singly() const override { return shared_.is_for_disk; }

  bool offloads_in_hardware() const override { return attendance_.offloads_in_hardware(); }

  bool unless_pinned(const std::function<void()>& action) { return shared_.providers.unless_pinned(action); }

  void expect_extents(u64 count) override {
    shared_.extents.forecast = shared_.extents.ever_taken() + count;
    shared_.wake_keeper.raise();
  }

  const std::string& tenant() const { return shared_.credential.name; }
  std::vector<u64> node_identities() const;
  // How many more extents the nodes had room for at their last heartbeats.
  u64 room_in_extents();
  u64 replicas() const { return shared_.replicas; }
  // Offers that tenant the copies of these parts that are on those nodes; none unless each part has one, or
  // with `every_copy` all of them, there.
  std::vector<Loan> lend(std::span<const u64> parts, std::span<const u64> memory_nodes,
                         const wire::TenantName& tenant, const wire::Block& secret, bool every_copy);
  // Makes the loans these parts, which must never be written. False, with nothing changed, unless each gets a
  // copy. The pages are what their copies are checked against, and their keys have been loaded.
  bool borrow(std::span<const u64> parts, std::span<const Loan> loans, const wire::Block& secret,
              std::span<const BorrowedPage> pages);

 private:
  // The keeper's thread: moves the clock, places and vacates extents, and looks after queues that nobody
  // polls.
  void keep();
  void note_changes();
  void stop();

  std::string name_;
  u64 most_bytes_;
  u64 capacity_bytes_ = 0;
  std::function<void(u64)> on_capacity_;
  SharedState shared_;
  Roster roster_{shared_};
  Reporter reporter_{shared_, roster_};
  Attendance attendance_{shared_, roster_};
  std::mutex creating_;
  std::array<std::unique_ptr<ClusterQueue>, most_paging_channels - 1> queues_;
  std::atomic<size_t> queue_count_{0};
  std::unique_ptr<pool::Following> follower_;
  std::optional<Rebuilder> rebuilder_;
  std::thread keeper_;
};

}  // namespace farseal::fabric
