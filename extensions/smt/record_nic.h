// The software RNIC's TLS unit, modelled on the SMT paper's autonomous offload. A flow context holds a key
// and a sequence number that rises with each record; a resync descriptor sets that number. Descriptors run in
// order within a queue, and in no order between queues.
#pragma once

#include <atomic>
#include <deque>

#include "extensions/smt/records.h"
#include "fabric/rnic/engine.h"

namespace farseal::smt {

class RecordNic final : public rnic::RingServer {
 public:
  static constexpr size_t queue_count = 4;
  static constexpr size_t contexts_per_queue = 64;
  static constexpr size_t ring_entries = 512;

  struct Descriptor {
    enum class Kind : u8 { install, resync, segment, drop };

    Kind kind{};
    u16 context = 0;
    u64 sequence = 0;
    std::span<u8> records{};  // sealed in place
    Suite suite{};
    Secret key{};
    Secret iv{};
  };

  struct Queue {
    std::array<Descriptor, ring_entries> ring;
    alignas(cache_line_bytes) std::atomic<u64> posted{0};
    alignas(cache_line_bytes) std::atomic<u64> done{0};
    std::atomic<bool> has_failed{false};  // once set, the queue runs no more descriptors
  };

  bool serve(rnic::Share share) override;

  std::array<Queue, queue_count> queues;

 private:
  struct Context {
    std::optional<RecordKey> key;
    u64 sequence = 0;
  };

  static void execute(Descriptor& descriptor, Context& context);

  std::array<std::array<Context, contexts_per_queue>, queue_count> contexts_;
};

// RecordNic's driver, for use by one thread. Each key has a flow context of its own in each queue, so no
// resync can race with another queue's.
class RecordOffload {
 public:
  struct Job {
    RpcId rpc;
    bool from_server;
    Content content;
    Bytes records;
  };

  struct Counts {
    u64 contexts = 0;
    u64 resyncs = 0;
    u64 segments = 0;
  };

  void seal(const std::shared_ptr<RecordKey>& key, Job job);
  // Throws if the RNIC has failed.
  std::optional<Job> take_finished();
  // Has the RNIC wipe the keys that nobody holds any more.
  void drop_dead_contexts();

  bool is_busy() const { return held_bytes_ != 0; }
  u64 held_bytes() const { return held_bytes_; }
  const Counts& counts() const { return counts_; }

 private:
  struct Flow {
    std::weak_ptr<RecordKey> key;
    const RecordKey* installed = nullptr;
  };

  struct Lane {
    std::deque<std::pair<u64, Job>> jobs;  // a job is finished once Queue::done reaches its number
    std::array<Flow, RecordNic::contexts_per_queue> flows;
    size_t hand = 0;
  };

  u16 context_for(size_t queue, const std::shared_ptr<RecordKey>& key);
  void post(size_t queue, const RecordNic::Descriptor& descriptor);
  void wake_engine();

  std::array<Lane, RecordNic::queue_count> lanes_;
  u64 held_bytes_ = 0;
  Counts counts_;
  RecordNic nic_;
  std::unique_ptr<rnic::DeviceMemory> device_ = std::make_unique<rnic::DeviceMemory>();
  rnic::Engine engine_{*device_, nic_};
};

}  // namespace farseal::smt
