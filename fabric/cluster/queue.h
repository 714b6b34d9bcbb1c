// A queue pair over all the nodes of a cluster. It sends a write to every copy and a read to one, repeats
// what a broken connection lost, and fails only when no copy is left to wait for.
#pragma once

#include "fabric/cluster/roster.h"

namespace farseal::fabric {

class ClusterQueue final : public QueuePair {
 public:
  static constexpr size_t deepest = 256;

  // `port_index` is its own among each member's ports.
  ClusterQueue(SharedState& shared, Roster& roster, u64 node_bytes, size_t port_index, size_t depth)
      : shared_(shared), roster_(roster), node_bytes_(node_bytes), port_index_(port_index), depth_(depth) {}

  bool post(std::span<const WorkRequest> chain) override;
  void flush() override;
  std::optional<Completion> poll() override;
  int descriptor() override;
  std::optional<ContextId> create_context() override;
  bool context_saw_intact_page(ContextId context) override;
  const char* failure() const override { return failure_.empty() ? nullptr : failure_.c_str(); }
  bool failure_may_pass() const override { return failure_may_pass_; }

  // For the keeper, on each tick: a program that has stopped polling must not hold up a rebuild.
  void tend();

 private:
  static constexpr size_t max_contexts = deepest / 2;
  using NodeSet = u64;
  static_assert(max_nodes <= 64 && max_copies <= 8 * sizeof(CopySet));

  struct Context {
    u32 key = max_keys;  // none
    secure::Tweak tweak;
    Techniques techniques{};
  };

  struct Operation {
    WorkRequest request;
    Context context;
    Status status = Status::success;
    bool done = false;
    bool issued = false;  // it waits only for what is in flight
    bool intact = true;
    bool has_blamed = false;
    bool failure_may_pass = false;
    u64 posted_ns = 0;
    u64 sent_ns = 0;              // to any node, most recently
    u32 revision = 0;             // its extent's, when it was sent
    Extent* writes_to = nullptr;  // while it is counted there
    CopySet in_flight = 0;
    CopySet finished = 0;
    std::array<u8, max_copies> nodes{};  // of the copies that it was sent to
  };

  // This queue's dealings with one node. Times are 0 until a tick finds it waiting.
  struct Lane {
    Port* port = nullptr;
    u32 in_flight = 0;
    u32 unflushed = 0;
    u64 waiting_since_ns = 0;
    u64 connection_waiting_since_ns = 0;
    const char* last_fault = nullptr;
  };

  // queue.cc
  Status check(Operation& operation);
  void rest();
  void progress(bool drain);
  void collect(u8 node, bool drain);
  void record_write(const Operation& operation, u64 digest);
  void settle(Operation& operation);
  void flush_lanes(bool even_if_worth_holding);
  void reset_lane(u8 node);
  void watch_lanes();
  void watch_oldest();
  static bool can_read(const Operation& operation, const Copy& copy);
  bool has_stand_in(const Operation& operation, u8 node);
  std::optional<Completion> retire();
  Operation& at(u64 number) { return operations_[number % deepest]; }

  // queue_issue.cc; each returns false if the operation must wait, and those behind it too.
  void issue_all();
  bool issue(u64 number);
  bool issue_key_change(Operation& operation);
  bool await_spare(Operation& operation);
  bool issue_read(u64 number, Extent& extent);
  bool issue_write(u64 number, Extent& extent);
  void ask_for_all_ports();
  bool send(u64 number, const Extent& extent, size_t place);
  CopySet weigh_bad_copies(u64 number, Extent& extent);
  const Operation* earlier_read(u64 number, size_t place);
  bool fail_for_lack_of_copies(Operation& operation, const Extent& extent);
  bool fail(Operation& operation, Status status, const Text& why);

  SharedState& shared_;
  Roster& roster_;
  u64 node_bytes_;
  size_t port_index_;
  size_t depth_;

  SpinLock lock_;  // against the keeper
  u64 posted_ = 0;
  u64 next_to_issue_ = 0;
  u64 retired_ = 0;
  u64 freed_ = 0;
  bool failed_ = false;
  bool has_asked_for_ports_ = false;
  bool polled_since_tended_ = false;
  u64 empty_polls_ = 0;
  u64 idle_since_ns_ = 0;
  u64 watched_ns_ = 0;
  u64 unplaced_since_ns_ = 0;
  u64 found_no_room_ns_ = 0;
  u64 wait_number_ = 0;
  NodeSet busy_ = 0;
  NodeSet awaited_ = 0;  // by the operation that cannot be issued
  ContextId context_count_ = 0;
  std::array<Context, max_contexts> contexts_{};
  std::array<bool, max_contexts> saw_bad_page_{};
  std::array<Lane, max_nodes> lanes_{};
  std::array<Operation, deepest> operations_{};
  Text failure_;
  bool failure_may_pass_ = false;  // of the latest completion
};

}  // namespace farseal::fabric
