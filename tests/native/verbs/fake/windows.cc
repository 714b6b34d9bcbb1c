// Type-2 memory windows.
#include <algorithm>

#include "tests/native/verbs/fake/world.h"

namespace farseal::fake_rdma {

ibv_mw* allocate_window(ibv_pd* domain, ibv_mw_type type) {
  const auto locked = lock_world();
  if (type != IBV_MW_TYPE_2 || !card_of(domain->context).nic.has_windows) return refuse(EOPNOTSUPP);
  auto* window = make<Window>();
  window->context = domain->context;
  window->pd = domain;
  window->type = type;
  window->rkey = window->valid_key = (0x80'0000 | world().next_number++) << 8;  // clear of the regions' keys
  ++static_cast<Domain*>(domain)->users;
  return world().windows[window->rkey >> 8] = window;
}

int free_window(ibv_mw* base) {
  const auto locked = lock_world();
  world().windows.erase(base->rkey >> 8);
  --static_cast<Domain*>(base->pd)->users;
  return unmake(static_cast<Window*>(base));
}

bool change_window(const QueuePair& queue_pair, const Work& work) {
  Window* window = find(world().windows, work.remote_key >> 8);
  if (window == nullptr || window->pd != queue_pair.qp_base.pd) return false;
  if (work.kind == Work::Kind::unbind) {
    if (window->queue_pair == 0) violation("an unbound window was invalidated, which crashes Soft-RoCE");
    if (window->queue_pair != queue_pair.qp_base.qp_num || window->valid_key != work.remote_key) return false;
    window->queue_pair = 0;
    return true;
  }
  const auto& region = *static_cast<Region*>(work.binding.mr);
  const unsigned needed = IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE;
  if (window->queue_pair != 0 || window->rkey != window->valid_key || region.pd != window->pd ||
      (region.access & needed) != needed ||
      !fits_within(work.binding.addr - region.iova, work.binding.length, region.length)) {
    return false;
  }
  window->valid_key = work.remote_key;
  window->queue_pair = queue_pair.qp_base.qp_num;
  window->binding = work.binding;
  return true;
}

std::span<u8> reach_through_window(const QueuePair& responder, const Work& work, unsigned access) {
  const Window* window = find(world().windows, work.remote_key >> 8);
  if (window == nullptr || window->queue_pair != responder.qp_base.qp_num ||
      window->valid_key != work.remote_key || (window->binding.mw_access_flags & access) != access ||
      !fits_within(work.remote_address - window->binding.addr, work.local.length, window->binding.length)) {
    return {};
  }
  const auto& region = *static_cast<Region*>(window->binding.mr);
  return {static_cast<u8*>(region.addr) + (work.remote_address - region.iova), work.local.length};
}

size_t count_windows(const std::function<bool(const Window&)>& matches) {
  return std::ranges::count_if(world().windows, [&](const auto& each) {
    return each.second->queue_pair != 0 && matches(*each.second);
  });
}

}  // namespace farseal::fake_rdma
