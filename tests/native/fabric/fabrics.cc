#include <cstdlib>

#include "tests/native/fabric/fabric.h"

namespace farseal::test {
namespace {

std::vector<FabricKind> kinds() {
  const std::string tcp = "tcp://127.0.0.1:0";
  std::vector<FabricKind> found{{"shm", ""},
                                {"shm_rnic", "", true},
                                {"tcp", tcp},
                                {"tcp_rnic", tcp, true},
                                {"tcp_replicated", tcp, false, 3, 2}};
  // The address of an RDMA device. tests/test_soft_roce.py sets it.
  if (const char* host = std::getenv("FARSEAL_TEST_RDMA_HOST")) {
    const std::string rdma = "rdma://" + std::string(host) + ":0";
    found.insert(found.end(),
                 {{"rdma", rdma}, {"rdma_rnic", rdma, true}, {"rdma_replicated", rdma, false, 2, 2}});
  }
  return found;
}

INSTANTIATE_TEST_SUITE_P(Real, Conformance, testing::ValuesIn(kinds()), testing::PrintToStringParamName());

}  // namespace
}  // namespace farseal::test
