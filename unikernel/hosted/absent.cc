// What a cluster can use on Linux and not in the kernel, whose options never ask for any of it.
#include "base/posix/error.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/etcd/pool.h"
#include "fabric/wire/credential.h"

namespace farseal {

std::string pool::check_url(const std::string& /*url*/) { posix::fail("the kernel cannot use a pool"); }

// NOLINTBEGIN(performance-unnecessary-value-param): Linux's keeps it
std::unique_ptr<pool::Following> pool::follow(
    const std::string& /*url*/, u64 /*timeout_ns*/,
    std::function<void(const std::vector<Listing>&)> /*on_listing*/) {
  posix::fail("the kernel cannot use a pool");
}
// NOLINTEND(performance-unnecessary-value-param)

secure::CpuEngine& secure::require_cpu_engine() { posix::fail("in the kernel, only the pager seals pages"); }

fabric::Credential fabric::read_credential(const std::string& /*path*/) {
  posix::fail("the kernel cannot read a credential file");
}

std::optional<fabric::Credential> fabric::read_again(const Credential& /*credential*/) {
  return std::nullopt;
}

}  // namespace farseal
