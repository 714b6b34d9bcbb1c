// A reliable-connected queue pair with a completion queue of its own.
#pragma once

#include <functional>

#include "fabric/verbs/device.h"

namespace farseal::verbs {

class QueuePair {
 public:
  enum class Role { responder, requester, offloading_requester };

  // Fills in what the step to `attributes.qp_state` needs to know of the peer, and returns their mask.
  using Path = std::function<int(ibv_qp_attr& attributes)>;

  QueuePair(ibv_pd* domain, Role role);

  ibv_qp* get() const { return queue_pair_.get(); }
  ibv_cq* completions() const { return completions_.get(); }
  ibv_pd* domain() const { return queue_pair_->pd; }
  u32 number() const { return queue_pair_->qp_num; }

  // Makes it ready, with at most `reads` READs on the wire. A requester lets its peer reach nothing.
  void connect(const Path& path, u8 reads);

  // Once this returns, the NIC touches no memory on its behalf. It neither allocates nor throws.
  void stop();
  bool stopped() const { return stopped_; }

 private:
  Role role_;
  Handle<ibv_cq, ibv_destroy_cq> completions_;
  Handle<ibv_qp, ibv_destroy_qp> queue_pair_;
  bool stopped_ = false;
};

}  // namespace farseal::verbs
