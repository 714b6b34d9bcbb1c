// First-in, first-out queues of cells, for a policy to build on.
#pragma once

#include "base/sparse_array.h"
#include "dilos/eviction/policy.h"

namespace farseal::dilos {

// A cell is in at most one queue at a time.
class CellQueues {
 public:
  struct Queue {
    CellNumber oldest = 0;
    CellNumber newest = 0;
    u32 size = 0;
  };

  explicit CellQueues(Platform& platform) : links_(platform) {}

  void push(Queue& queue, CellNumber cell) {
    links_[cell] = {.older = queue.newest, .newer = 0};
    (queue.newest != 0 ? links_[queue.newest].newer : queue.oldest) = cell;
    queue.newest = cell;
    ++queue.size;
  }

  void erase(Queue& queue, CellNumber cell) {
    const Links links = links_[cell];
    (links.older != 0 ? links_[links.older].newer : queue.oldest) = links.newer;
    (links.newer != 0 ? links_[links.newer].older : queue.newest) = links.older;
    --queue.size;
  }

  // The queue must not be empty.
  CellNumber pop(Queue& queue) {
    const CellNumber cell = queue.oldest;
    erase(queue, cell);
    return cell;
  }

  // The candidates' tables are scattered and cold, and asking one by one would wait for each in turn.
  void announce_oldest(const Queue& queue, size_t count, Candidates& candidates) {
    for (CellNumber cell = queue.oldest; cell != 0 && count > 0; cell = links_[cell].newer, --count)
      candidates.expect(cell);
  }

 private:
  struct Links {
    CellNumber older;
    CellNumber newer;
  };

  SparseArray<Links, 32> links_;
};

}  // namespace farseal::dilos
