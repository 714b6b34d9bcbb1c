#include "tests/native/fabric/fabric.h"
#include "tests/native/verbs/fake_rdma.h"

namespace farseal::test {
namespace {

using fake_rdma::Flaw;
using Kind = fake_rdma::Nic::Kind;

template <Kind NicKind, Flaw NicFlaw = Flaw::none>
void install() {
  fake_rdma::install({{.kind = NicKind, .flaw = NicFlaw}});
}

std::vector<FabricKind> kinds() {
  const std::string rdma = "rdma://127.0.0.1:0";
  return {
      {"verbs", rdma, false, 1, 1, false, install<Kind::plain>},
      {"verbs_rnic", rdma, true, 1, 1, false, install<Kind::plain>},
      {"mlx5", rdma, false, 1, 1, true, install<Kind::single_block>},
      {"mlx5_rnic_replicated", rdma, true, 3, 2, true, install<Kind::multi_block>},
      {"mlx5_cpu_trailer", rdma, false, 1, 1, true, install<Kind::single_block, Flaw::crc_high_byte_first>}};
}

INSTANTIATE_TEST_SUITE_P(Fake, Conformance, testing::ValuesIn(kinds()), testing::PrintToStringParamName());

class NoRuleBroken final : public testing::Environment {
  void TearDown() override {
    EXPECT_EQ(fake_rdma::take_violations(), std::vector<std::string>());
    EXPECT_EQ(fake_rdma::census().objects, 0);
  }
};

[[maybe_unused]] const testing::Environment* const checked =
    testing::AddGlobalTestEnvironment(new NoRuleBroken);

}  // namespace
}  // namespace farseal::test
