// What the paging options mean for memory nodes on a network, on Linux and in the kernel.
#pragma once

#include "dilos/remote_reserve.h"
#include "fabric/cluster/cluster.h"
#include "launch/options.h"

namespace farseal::launch {

inline fabric::Cluster::Settings cluster_settings(const Options& options, std::span<u8> dma_memory,
                                                  size_t frame_bytes, dilos::Counters& counters) {
  const secure::Route route{options.choice<secure::Crypto>("crypto")};
  const bool offload =
      route.may_offload() && options.choice<secure::Cipher>("cipher") == secure::Cipher::xts_crc64;
  fabric::Cluster::Settings settings{
      .pool = std::string(options.text("pool")),
      .credential = std::string(options.text("credential")),
      .replicas = options.number("replicas"),
      .timeout_ns = options.number("timeout"),
      .outage_ns = options.outage_ns(),
      .transport = {dma_memory, offload, std::string(options.text("nic-keys")),
                    route.sealed() ? frame_bytes : 0},
      .allocation = options.choice<fabric::Allocation>("allocation"),
      .bytes_to_reserve = [&counters] { return dilos::bytes_to_reserve(counters); },
      .spare_room = &counters.spare_room};
  settings.is_for_disk = options.host() == disk;
  if (options.is_given("memnode-size")) settings.most_bytes = options.number("memnode-size");
  options.for_each_node([&](std::string_view url) { settings.nodes.emplace_back(url); });
  return settings;
}

}  // namespace farseal::launch
