#include "launch/backend.h"

#include <strings.h>

#include <sstream>

#include "base/names.h"
#include "base/posix/error.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/rnic/forwarder.h"
#include "fabric/rnic/requester.h"

namespace farseal::launch {
namespace {

constexpr u64 default_local_bytes = 256 * mib;
constexpr std::array cipher_names{name_of(secure::Cipher::xts_crc64), name_of(secure::Cipher::aes_gcm)};

// The first name is the default.
template <typename Enum, size_t Count>
Enum named(const char* what, const std::array<const char*, Count>& names, const char* name) {
  if (name == nullptr) return Enum{};
  if (const std::optional<Enum> found = parse_name<Enum>(names, name)) return *found;
  Text choices;
  for (const char* choice : names) choices.add(choices.empty() ? "" : ", ", choice);
  posix::fail("unknown ", what, " '", name, "': use one of ", choices);
}

PagingSettings checked_settings(const farseal_options& options) {
  const PagingSettings settings{
      .local_bytes = options.local_bytes != 0 ? options.local_bytes : default_local_bytes,
      .timeout_ns = options.timeout_ns != 0 ? options.timeout_ns : default_timeout_ns,
      .crypto = named<secure::Crypto>("crypto engine", secure::crypto_names, options.crypto),
      .cipher = named<secure::Cipher>("cipher", cipher_names, options.cipher),
      .fetch = named<adios::FetchPolicy>("fetch policy", adios::fetch_names, options.fetch),
      .prefetch = named<dilos::PrefetchPolicy>("prefetcher", dilos::prefetch_names, options.prefetch),
      .workers = std::max<u64>(options.workers, 1),
      .shed_after_ns = options.shed_after_ns != 0 ? options.shed_after_ns : default_shed_after_ns,
      .forest = {
          .freshness =
              named<freshness::Freshness>("freshness", freshness::freshness_names, options.freshness),
          .depth = options.tree_depth != 0 ? static_cast<u32>(options.tree_depth) : freshness::default_depth,
          .cache_bytes = options.tree_cache_bytes}};
  if (options.tree_depth > freshness::deepest)
    posix::fail("a counter tree can be at most ", freshness::deepest, " deep");
  if (options.tree_cache_bytes != 0 && (options.tree_cache_bytes < freshness::smallest_cache_bytes ||
                                        options.tree_cache_bytes > freshness::largest_cache_bytes))
    posix::fail("the counter trees' cache must be from 4 KiB to 16 GiB");
  if (settings.workers > adios::max_workers)
    posix::fail("there can be at most ", adios::max_workers, " workers");
  if (settings.local_bytes < dilos::smallest_local_bytes) {
    posix::fail("local memory of ", settings.local_bytes,
                " bytes is too small to make progress; the least is ", dilos::smallest_local_bytes / kib,
                " KiB");
  }
  if (settings.local_bytes > dilos::largest_local_bytes) {
    posix::fail("local memory can be at most ", dilos::largest_local_bytes / gib, " GiB");
  }
  if (options.link_delay_ns >= settings.timeout_ns)
    posix::fail("the link delay must be less than the timeout");
  return settings;
}

std::string text_of(const char* option) { return option != nullptr ? option : ""; }

// Nothing for the embedded node.
std::optional<fabric::Cluster::Settings> cluster_settings(const farseal_options& options,
                                                          const PagingSettings& paging,
                                                          std::span<u8> dma_memory,
                                                          const dilos::Counters& counters) {
  const bool offload =
      secure::Route{paging.crypto}.may_offload() && paging.cipher == secure::Cipher::xts_crc64;
  fabric::Cluster::Settings settings{
      .pool = text_of(options.pool),
      .credential = text_of(options.credential),
      .replicas = std::max<u64>(options.replicas, 1),
      .timeout_ns = paging.timeout_ns,
      .outage_ns = options.timeout_ns != 0 ? options.timeout_ns : default_outage_ns,
      .most_bytes = options.memnode_bytes != 0 ? options.memnode_bytes : fabric::Cluster::largest_bytes,
      .transport = {dma_memory, offload, text_of(options.nic_keys)},
      .allocation = allocation_named(options.allocation),
      .bytes_to_reserve = [&counters] { return counters.bytes_to_reserve(); }};
  std::istringstream urls(text_of(options.memnodes));
  for (std::string url; std::getline(urls >> std::ws, url, ',');) settings.nodes.push_back(url);

  if (settings.nodes.size() == 1 && strcasecmp(settings.nodes[0].c_str(), "shm://") == 0 &&
      settings.pool.empty())
    settings.nodes.clear();
  if (settings.nodes.empty() && settings.pool.empty()) {
    if (settings.replicas > 1) posix::fail("replicas need memory nodes on the network");
    return std::nullopt;
  }
  if (options.backing != nullptr) posix::fail("a backing file is for the embedded memory node");
  return settings;
}

}  // namespace

fabric::Allocation allocation_named(const char* name) {
  return named<fabric::Allocation>("allocation", fabric::allocation_names, name);
}

Backend::Backend(const farseal_options& options, size_t dma_bytes)
    : settings_(checked_settings(options)),
      block_file_(posix::create_shared_memory("farseal-rings", shared_block_bytes)),
      block_(posix::Mapping::shared(block_file())),
      dma_file_(posix::create_shared_memory("farseal-local", dma_bytes)),
      dma_(posix::Mapping::shared(dma_file())),
      engine_(block().device, reach_memory(options)) {
  block().layout = shared_block_layout;
  block().paging = settings_;
  block().dma_bytes = dma_bytes;
}

rnic::RingServer& Backend::reach_memory(const farseal_options& options) {
  if (const std::optional<fabric::Cluster::Settings> remote =
          cluster_settings(options, settings_, dma_memory(), block().status.counters)) {
    settings_.timeout_ns = remote->outage_ns;
    cluster_.emplace(*remote, block().status.counters);
    block().far_bytes = cluster_->available_bytes();
    requester_ = std::make_unique<rnic::Forwarder>(block().device, *cluster_, options.link_delay_ns);
  } else {
    node_.emplace(options.memnode_bytes, options.backing);
    block().far_bytes = pool().size();
    requester_ = std::make_unique<rnic::Requester>(
        rnic::Requester::Wiring{block().device, dma_memory(), pool(), options.link_delay_ns},
        secure::require_cpu_engine());
  }
  return *requester_;
}

}  // namespace farseal::launch
