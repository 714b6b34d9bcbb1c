// Type-2 memory windows on a real device. Upstream verbs have no chains, so the node's CPU binds each one, on
// the tenant's own queue pair.
#pragma once

#include <unordered_map>

#include "fabric/verbs/queue_pair.h"
#include "memnode/responder.h"

namespace farseal::memnode {

// The windows of one queue pair, which must outlive them.
class BoundWindows {
 public:
  explicit BoundWindows(verbs::QueuePair& queue_pair) : queue_pair_(queue_pair) {}

  // Gives the key. `region` holds the lease, at the same addresses. Throws.
  u32 bind(const Lease& lease, ibv_mr& region);
  void unbind(wire::Handle handle);

 private:
  // The library's function is static, so it cannot be a part of the type.
  static void destroy(ibv_mw* window) { ibv_dealloc_mw(window); }
  using Window = verbs::Handle<ibv_mw, destroy>;

  bool run(ibv_send_wr request);

  verbs::QueuePair& queue_pair_;
  std::unordered_map<wire::Handle, Window> bound_;
  std::vector<Window> unbound_;  // making one takes far longer than binding it
  bool has_failed_ = false;
};

}  // namespace farseal::memnode
