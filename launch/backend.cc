#include "launch/backend.h"

#include "base/posix/error.h"
#include "base/posix/files.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/rnic/forwarder.h"
#include "fabric/rnic/requester.h"
#include "launch/cluster_settings.h"

namespace farseal::launch {
namespace {

// The options are checked first, so that a bad one is refused before anything is made.
posix::Descriptor create_block_file(const Options& options) {
  if (const Text fault = options.check(); !fault.empty()) posix::fail(fault);
  return posix::create_shared_memory("farseal-rings", shared_block_bytes);
}

}  // namespace

Backend::Backend(const Options& options, size_t dma_bytes, size_t frame_bytes)
    : block_file_(create_block_file(options)),
      block_(posix::Mapping::shared(block_file())),
      dma_file_(posix::create_shared_memory("farseal-local", dma_bytes)),
      dma_(posix::Mapping::shared(dma_file())),
      engine_(block().device, reach_memory(options, frame_bytes), options.number("rnic-threads")) {
  block().layout = shared_block_layout;
  block().take_options(options);
  block().dma_bytes = dma_bytes;
  if (!options.is_given("trace")) return;
  const std::string path(options.text("trace"));
  for (const std::string_view other :
       {options.text("credential"), options.text("nic-keys"), options.text("backing"), options.text("stats"),
        std::string_view("/proc/self/exe")})
    posix::refuse_overwrite(path.c_str(), std::string(other).c_str());
  block().is_traced = true;
  trace_.emplace(path, block().trace, options.number("local") / page_bytes);
}

rnic::RingServer& Backend::reach_memory(const Options& options, size_t frame_bytes) {
  const u64 link_delay_ns = options.number("link-delay");
  if (options.uses_network()) {
    auto settings = cluster_settings(options, dma_memory(), frame_bytes, block().status.counters);
    settings.on_capacity = [this](u64 bytes) { std::atomic_ref(block().far_bytes).store(bytes); };
    cluster_.emplace(settings, block().status.counters);
    requester_ =
        std::make_unique<rnic::Forwarder>(block().device, *cluster_, link_delay_ns, options.nic_model());
  } else {
    const std::string backing(options.text("backing"));
    node_.emplace(options.number("memnode-size"), backing.empty() ? nullptr : backing.c_str());
    block().far_bytes = pool().size();
    requester_ = std::make_unique<rnic::Requester>(
        rnic::Requester::Wiring{block().device, dma_memory(), pool(), link_delay_ns, options.nic_model()},
        secure::require_cpu_engine());
  }
  return *requester_;
}

}  // namespace farseal::launch
