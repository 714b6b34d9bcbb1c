#include "launch/rig.h"

#include "posix/error.h"

namespace farseal::launch {
namespace {

constexpr u64 default_local_bytes = 256 * mib;
constexpr u64 default_timeout_ns = 5'000'000'000;

secure::Crypto crypto_named(const char* name) {
  const std::optional<secure::Crypto> crypto = secure::parse_crypto(name != nullptr ? name : "auto");
  if (!crypto) posix::fail("unknown crypto engine '", name, "': use auto, aesni, vaes, gcrypt, rnic or none");
  return *crypto;
}

adios::FetchPolicy fetch_policy_named(const char* name) {
  if (name == nullptr || std::string_view(name) == "yield") return adios::FetchPolicy::yield;
  if (std::string_view(name) == "busy") return adios::FetchPolicy::busy;
  posix::fail("unknown fetch policy '", name, "': use busy or yield");
}

PagingSettings checked_settings(const farseal_options& options) {
  const PagingSettings settings{
      .local_bytes = options.local_bytes != 0 ? options.local_bytes : default_local_bytes,
      .timeout_ns = options.timeout_ns != 0 ? options.timeout_ns : default_timeout_ns,
      .crypto = crypto_named(options.crypto),
      .fetch = fetch_policy_named(options.fetch)};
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

}  // namespace

Rig::Rig(const farseal_options& options, size_t dma_bytes)
    : settings_(checked_settings(options)),
      block_file_(posix::create_shared_memory("farseal-rings", shared_block_bytes)),
      block_(posix::Mapping::shared(block_file())),
      dma_file_(posix::create_shared_memory("farseal-local", dma_bytes)),
      dma_(posix::Mapping::shared(dma_file())),
      node_(options.memnode_bytes, options.backing),
      engine_({block().device, dma_memory(), node_.pool(), options.link_delay_ns}) {
  block().layout = shared_block_layout;
  block().paging = settings_;
}

}  // namespace farseal::launch
