#include "memnode/verbs_windows.h"

#include <sched.h>

namespace farseal::memnode {
namespace {

constexpr u64 patience_ns = 5'000'000'000;
constexpr size_t most_unbound = 256;

}  // namespace

bool BoundWindows::run(ibv_send_wr request) {
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  ibv_wc completion{};
  int found = 0;
  if (!has_failed_ && !queue_pair_.stopped() && ibv_post_send(queue_pair_.get(), &request, &refused) == 0) {
    const posix::Deadline deadline(patience_ns);
    while ((found = ibv_poll_cq(queue_pair_.completions(), 1, &completion)) == 0 && deadline.left_ms() != 0)
      sched_yield();
  }
  has_failed_ = found != 1 || completion.status != IBV_WC_SUCCESS;
  if (has_failed_) queue_pair_.stop();  // so that the request cannot run later
  return !has_failed_;
}

u32 BoundWindows::bind(const Lease& lease, ibv_mr& region) {
  if (const auto found = bound_.find(lease.handle); found != bound_.end()) return found->second->rkey;
  if (unbound_.empty())
    unbound_.emplace_back(
        verbs::created(ibv_alloc_mw(queue_pair_.domain(), IBV_MW_TYPE_2), "make a memory window"));
  Window window = std::move(unbound_.back());
  unbound_.pop_back();

  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw.mw = window.get();
  request.bind_mw.rkey = ibv_inc_rkey(window->rkey);
  const unsigned rights = IBV_ACCESS_REMOTE_READ | (lease.writable ? IBV_ACCESS_REMOTE_WRITE : 0);
  request.bind_mw.bind_info = {&region, lease.address, lease.bytes, rights};
  if (!run(request)) posix::fail("cannot bind a memory window: the tenant's queue pair has failed");
  window->rkey = request.bind_mw.rkey;  // the library leaves that to us
  return bound_.emplace(lease.handle, std::move(window)).first->second->rkey;
}

// If the queue pair cannot invalidate the window, destroying it revokes it.
void BoundWindows::unbind(wire::Handle handle) {
  auto found = bound_.extract(handle);
  if (!found) return;
  ibv_send_wr request{};
  request.opcode = IBV_WR_LOCAL_INV;
  request.invalidate_rkey = found.mapped()->rkey;
  if (run(request) && unbound_.size() < most_unbound) unbound_.push_back(std::move(found.mapped()));
}

}  // namespace farseal::memnode
