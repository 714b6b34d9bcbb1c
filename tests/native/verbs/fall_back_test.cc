// The fall-back to the CPU's trailer as a program meets it: through a cluster, with real memory nodes.
#include <list>

#include "fabric/cluster/cluster.h"
#include "memnode/daemon.h"
#include "tests/native/verbs/rig.h"

namespace farseal::test {
namespace {

using fabric::Allocation;
using fabric::Opcode;
using fake_rdma::Flaw;

class ThroughCluster : public OnFakeNic {
 protected:
  // Returns what was logged.
  std::string start(const Nic& nic, size_t node_count, Allocation allocation = Allocation::onesided) {
    fake_rdma::install({nic});
    fabric::Cluster::Settings settings{.credential = tenant.path,
                                       .replicas = node_count,
                                       .transport = {local.bytes(), true, ""},
                                       .allocation = allocation};
    while (nodes.size() < node_count) {
      const memnode::Daemon::Settings node{"rdma://127.0.0.1:0", 8 * mib, "", tenant.path};
      settings.nodes.push_back(nodes.emplace_back(node).url());
    }
    testing::internal::CaptureStderr();
    error = error_of([&] { cluster.emplace(settings, counters); });
    return testing::internal::GetCapturedStderr();
  }

  void expect_paging_with_the_cpus_trailer() {
    EXPECT_TRUE(cluster->offloads_in_hardware());
    const fake_rdma::Census before = fake_rdma::census();
    queue = cluster->create_queue_pair(4);
    const fabric::ContextId context = queue->create_context().value_or(fabric::no_context);
    std::ranges::copy(pattern(page_bytes, 1), local.data());
    run({.opcode = Opcode::load_key, .length = secure::xts128_key_bytes});
    run({.opcode = Opcode::configure, .context = context, .tweak = {1, 2}});
    run({.opcode = Opcode::write, .context = context, .length = secure::sealed_bytes});
    fake_rdma::break_responders();
    run({.opcode = Opcode::configure, .context = context, .tweak = {1, 2}});
    run({.opcode = Opcode::read, .context = context, .length = secure::sealed_bytes, .local = page_bytes});
    EXPECT_TRUE(queue->context_saw_intact_page(context));
    EXPECT_EQ(std::vector(local.data() + page_bytes, local.data() + 2 * page_bytes), pattern(page_bytes, 1));

    // The later connections, the one that replaced the broken one included, made no test of their own.
    EXPECT_GT(counters.reconnects.get(), 0);
    EXPECT_EQ(fake_rdma::census().encrypted_transfers - before.encrypted_transfers, nodes.size() + 1);
    EXPECT_EQ(fake_rdma::census().signed_transfers, before.signed_transfers);
  }

  void run(const fabric::WorkRequest& request) {
    ASSERT_TRUE(queue->post({&request, 1}));
    std::optional<fabric::Completion> done;
    while (!(done = queue->poll())) continue;
    EXPECT_EQ(done->status, fabric::Status::success) << queue->failure();
  }

  static std::string notice(const std::string& reason) {
    return "farseal: fake0: the CPU will make and check each page's trailer, since " + reason + "\n";
  }

  TextFile tenant{"test " + std::string(32, 'a')};
  posix::Mapping local = posix::Mapping::anonymous(2 * page_bytes);
  fabric::NodeCounters counters;
  std::list<memnode::Daemon> nodes;
  std::optional<fabric::Cluster> cluster;
  fabric::QueuePair* queue = nullptr;
  std::string error;
};

struct Case {
  const char* name;
  Nic nic;
  const char* reason;
};

std::ostream& operator<<(std::ostream& out, const Case& each) { return out << each.name; }

class FallBack : public ThroughCluster, public testing::WithParamInterface<Case> {};

INSTANTIATE_TEST_SUITE_P(
    Nics, FallBack,
    testing::Values(
        Case{"no_crc64", {.crc64 = false}, "it has no CRC64"},
        Case{"other_crc", {.flaw = Flaw::crc_high_byte_first}, "its trailer differs from the CPU's"},
        Case{"misses_bad_crc", {.flaw = Flaw::misses_bad_crc}, "it accepted a corrupt page"},
        Case{"refuses", {.flaw = Flaw::refuses_unfinished_block}, "it refused to move a page"},
        Case{"garbles",
             {.flaw = Flaw::garbles_unfinished_block},
             "it failed to move a page (the other end: its RDMA device failed a request)"},
        Case{"hangs", {.flaw = Flaw::hangs_on_unfinished_block}, "it never finished moving a page"},
        Case{"no_mkey",
             {.flaw = Flaw::refuses_mkey_with_both},
             "its known-answer test did not finish: cannot create an mkey: Operation not supported"}),
    testing::PrintToStringParamName());

TEST_P(FallBack, TheFirstStartSucceedsAndLaterConnectionsFollowIt) {
  EXPECT_EQ(start(GetParam().nic, 1), notice(GetParam().reason));
  ASSERT_EQ(error, "no error");
  expect_paging_with_the_cpus_trailer();
}

TEST_F(ThroughCluster, NodesThatJoinTogetherFallBackWithOneNotice) {
  EXPECT_EQ(start({.flaw = Flaw::refuses_unfinished_block}, 3), notice("it refused to move a page"));
  ASSERT_EQ(error, "no error");
  expect_paging_with_the_cpus_trailer();
}

TEST_F(ThroughCluster, TheFallBackWorksOnGrantsToo) {
  EXPECT_EQ(start({.flaw = Flaw::refuses_unfinished_block}, 1, Allocation::fixed),
            notice("it refused to move a page"));
  ASSERT_EQ(error, "no error");
  expect_paging_with_the_cpus_trailer();
}

TEST_F(ThroughCluster, TheCpuSealsForALateNodeWithNoCryptoNic) {
  fake_rdma::install({Nic{}});
  memnode::Daemon::Settings late{"tcp://127.0.0.1:0", 8 * mib, "", tenant.path};
  late.listen = memnode::Daemon(late).url();
  nodes.emplace_back(memnode::Daemon::Settings{"rdma://127.0.0.1:0", 8 * mib, "", tenant.path});
  cluster.emplace(fabric::Cluster::Settings{.nodes = {nodes.front().url(), late.listen},
                                            .credential = tenant.path,
                                            .transport = {local.bytes(), true, ""}},
                  counters);
  nodes.emplace_back(late);
  while (counters.memory_nodes.get() != 2) std::this_thread::yield();
  EXPECT_TRUE(cluster->offloads_in_hardware());

  queue = cluster->create_queue_pair(4);
  const fabric::ContextId context = queue->create_context().value_or(fabric::no_context);
  std::ranges::copy(pattern(page_bytes, 1), local.data());
  run({.opcode = Opcode::load_key, .length = secure::xts128_key_bytes});
  constexpr u64 extents = 4;
  for (u64 extent = 0; extent < extents; ++extent) {
    for (const Opcode opcode : {Opcode::write, Opcode::read}) {
      run({.opcode = Opcode::configure, .context = context, .tweak = {extent, 2}});
      fabric::WorkRequest transfer{.opcode = opcode, .context = context, .length = secure::sealed_bytes};
      transfer.local = opcode == Opcode::read ? page_bytes : 0;
      transfer.remote = extent * fabric::extent_bytes;
      run(transfer);
    }
    EXPECT_TRUE(queue->context_saw_intact_page(context));
    EXPECT_EQ(std::vector(local.data() + page_bytes, local.data() + 2 * page_bytes), pattern(page_bytes, 1));
    std::fill_n(local.data() + page_bytes, page_bytes, 0);
  }
  EXPECT_GT(counters.nic_sealed_pages.get(), 0);
  EXPECT_LT(counters.nic_sealed_pages.get(), 2 * extents);
}

TEST_F(ThroughCluster, ANicThatFailsBothWaysStopsTheStartAndClaimsNoFallBack) {
  EXPECT_EQ(start({.flaw = Flaw::reversed_tweak}, 1), "");
  EXPECT_THAT(error, HasSubstr("fake0 failed its known-answer test: its ciphertext differs"));
}

}  // namespace
}  // namespace farseal::test
