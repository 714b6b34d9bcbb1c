// Whatever the command line holds, options that are accepted are in range, and no message shows a secret.
#include <vector>

#include "tests/fuzz/input.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/options.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

size_t longest_hexadecimal_run(std::string_view text) {
  size_t longest = 0;
  for (size_t run = 0; const char character : text) {
    run = std::isxdigit(static_cast<u8>(character)) != 0 ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  return longest;
}

void examine(std::vector<char> line) {
  Options options;
  const Text fault = parse_options(line, options);
  require(longest_hexadecimal_run(fault.view()) <= 16);
  if (!fault.empty()) return;

  const auto& [cpus, addressing, listen_port, outbound, announce, mac, tenant, secret, nodes, paging] =
      options;
  require(cpus <= max_cores && paging.number("workers") - 1 < max_cores && listen_port != 0);
  for (const u32 address : {addressing.address, addressing.gateway, addressing.name_server})
    require(address == 0 || is_unicast(address));
  require(addressing.prefix <= 32 && (addressing.address == 0 || addressing.prefix != 0));
  require(tenant.back() == '\0' && paging.text("memnode") == nodes.view());
  u64 node_count = 0;
  paging.for_each_node([&](std::string_view url) {
    require(url.starts_with("tcp://") || url.starts_with("rdma://"));
    ++node_count;
  });
  require(node_count <= fabric::max_nodes && paging.number("replicas") <= std::max<u64>(node_count, 1));
  require(paging.number("local") >= dilos::smallest_local_bytes);
  require(paging.outage_ns() != 0 && paging.number("tree-depth") <= freshness::deepest);
}

}  // namespace
}  // namespace farseal::kernel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::examine({data, data + size});
  return 0;
}
