// `--eviction fifo`: pages leave in the order in which they came. It is a baseline, and the shortest example.
#include "dilos/eviction/cell_queues.h"

namespace farseal::dilos {
namespace {

class FifoPolicy final : public EvictionPolicy {
 public:
  explicit FifoPolicy(Platform& platform) : queues_(platform) {}

  void admit(CellNumber cell, const Admission& /*admission*/) override { queues_.push(queue_, cell); }
  void remove(CellNumber cell) override { queues_.erase(queue_, cell); }

  void choose(size_t wanted, Candidates& candidates) override {
    for (u32 left = queue_.size; left > 0 && wanted > 0; --left) {
      const CellNumber cell = queues_.pop(queue_);
      if (candidates.try_evict(cell, 0)) {
        --wanted;
      } else {
        queues_.push(queue_, cell);
      }
    }
  }

 private:
  CellQueues queues_;
  CellQueues::Queue queue_;
};

}  // namespace

EvictionPolicy& make_fifo_policy(Platform& platform, u32 /*capacity*/) {
  return platform.construct<FifoPolicy>(platform);
}

}  // namespace farseal::dilos
