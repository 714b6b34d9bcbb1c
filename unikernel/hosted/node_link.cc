#include "unikernel/hosted/node_link.h"

#include "launch/cluster_settings.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/hosted/runtime.h"
#include "unikernel/hosted/sockets.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/firmware.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/stack.h"
#include "unikernel/roce/host.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

// A card's link may take seconds to come up, and a switch more to forward.
constexpr u64 link_patience_ns = 45 * ns_per_second;
// The tables of a far page take more than 16 bytes, so RAM runs out before this much is in use.
constexpr u64 most_far_bytes_per_byte = page_bytes / 16;

Fiber* owner;
fabric::Cluster* cluster;
size_t node_count;
bool is_leaving;

fabric::Cluster::Settings settings_for(const Options& options) {
  launch::SharedBlock& block = shared_block();
  // With no launcher, a request names local memory by its physical address.
  fabric::Cluster::Settings settings =
      launch::cluster_settings(options.paging, {direct(0), physical_limit}, 0, block.status.counters);
  settings.transport.offload = settings.takes_keys = false;
  settings.tenant.name = options.tenant.data();
  settings.tenant.secret = options.secret;
  settings.most_bytes = std::min(settings.most_bytes, unreserved_bytes() * most_far_bytes_per_byte);
  settings.start_patience_ns = std::max(settings.timeout_ns, cpu_is_emulated() ? 0 : link_patience_ns);
  // The scrub runs on the program's cores, and an only copy cannot be repaired anyway.
  settings.scrubs = settings.replicas > 1;
  settings.on_capacity = [&block](u64 bytes) { std::atomic_ref(block.far_bytes).store(bytes); };
  return settings;
}

// A cluster waits as it starts and as it ends, so a fiber owns it.
void own_cluster(void* argument) {
  auto& options = *static_cast<Options*>(argument);
  prepare_for_exceptions();
  std::unique_ptr<fabric::Cluster> owned;
  try {
    const fabric::Cluster::Settings settings = settings_for(options);
    wipe(options.secret.data(), options.secret.size());
    node_count = settings.nodes.size();
    // RoCE takes its UDP port before the program can, since its node may join late.
    if (std::ranges::any_of(settings.nodes,
                            [](const std::string& url) { return url.starts_with("rdma://"); }))
      RoceHost::open();
    owned = std::make_unique<fabric::Cluster>(settings, shared_block().status.counters);
  } catch (const std::exception& error) {
    stop(error.what());
  }
  cluster = owned.get();
  wait_in_fiber(never, [] { return is_leaving; });
}

}  // namespace

fabric::Link& connect_to_nodes(Options& options) {
  owner = &start_fiber(own_cluster, &options);
  for (u64 turns = 0; cluster == nullptr; ++turns) {
    run_fibers();
    spin(turns);
  }
  return *cluster;
}

bool has_nodes() { return cluster != nullptr; }

u64 bytes_for_node_connections() {
  constexpr u64 socket_bytes = 2 * socket_buffer_bytes;
  constexpr u64 management_sockets = 2;
  return node_count * (cluster->queue_pairs() + 1 + management_sockets) * socket_bytes;
}

void start_leaving_nodes() {
  is_leaving = true;
  notify_fibers();
}

bool has_left_nodes() {
  if (has_finished(*owner)) return true;
  pump_network();
  run_fibers();
  return false;
}

}  // namespace farseal::kernel
