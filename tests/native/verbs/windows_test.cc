// A real memory node's chunks, on the fake NIC's type-2 windows.
#include <sys/mman.h>

#include "crypto/gcrypt/engine.h"
#include "fabric/blocks/sealed_blocks.h"
#include "fabric/cluster/cluster.h"
#include "memnode/daemon.h"
#include "tests/native/verbs/rig.h"
#include "tests/native/verbs/window_probe.h"

namespace farseal::test {
namespace {

class Windows : public OnFakeNic {
 protected:
  static constexpr size_t pool_bytes = 8 * mib;

  std::string start_node(const std::string& url = "rdma://127.0.0.1:0") {
    return node.emplace(memnode::Daemon::Settings{url, pool_bytes, "", tenant.path}).url();
  }

  // Through a cluster, as a pager would.
  void page_one_slot(const std::string& url, const std::function<void()>& meanwhile) {
    const posix::Mapping local = posix::Mapping::anonymous(4 * page_bytes);
    fabric::NodeCounters counters;
    fabric::Cluster cluster(
        {.nodes = {url}, .credential = tenant.path, .transport = {local.bytes(), false, ""}}, counters);
    fabric::QueuePair& queue = *cluster.create_queue_pair(4);
    const auto run = [&](fabric::Opcode opcode, u64 place) {
      const fabric::WorkRequest request{.opcode = opcode, .length = 100, .local = place};
      ASSERT_TRUE(queue.post({&request, 1}));
      std::optional<fabric::Completion> done;
      while (!(done = queue.poll())) continue;
      EXPECT_EQ(done->status, fabric::Status::success) << queue.failure();
    };
    local.data()[7] = 42;
    run(fabric::Opcode::write, 0);
    meanwhile();
    run(fabric::Opcode::read, page_bytes);
    EXPECT_EQ(local.data()[page_bytes + 7], 42);
  }

  TextFile tenant{"test " + std::string(32, 'a')};
  std::optional<memnode::Daemon> node;
};

TEST_F(Windows, KeepTenantsApartWhateverTagTheyTry) {
  WindowTenant owner(start_node(), tenant.path);
  WindowTenant other(node->url(), tenant.path);
  EXPECT_THAT(probe_windows(owner, other, 256), testing::IsEmpty());
  EXPECT_EQ(fake_rdma::census().remote_regions, 0);
}

TEST_F(Windows, APagersAreBoundAgainOnANewConnection) {
  page_one_slot(start_node(), [] {
    EXPECT_GT(fake_rdma::census().bound_windows, 0);
    EXPECT_EQ(fake_rdma::census().remote_regions, 0);
    fake_rdma::break_responders();
  });
}

TEST_F(Windows, ARevokedTenantsAreUnboundAndItIsToldWhy) {
  fabric::RemoteMemory memory({start_node(), tenant.path});
  memory.allocate(mib);
  node->set_tenants({});
  while (node->counts().sessions != 0) std::this_thread::yield();
  EXPECT_EQ(fake_rdma::census().bound_windows, 0);
  EXPECT_THAT(node->status_json(), HasSubstr(Text(R"("free_bytes": )", pool_bytes).c_str()));
  EXPECT_THAT(error_of([&] { memory.allocate(1); }), HasSubstr("revoked"));
}

TEST_F(Windows, APagerGetsGrantsFromADeviceWithNone) {
  fake_rdma::install({{.has_windows = false}});
  page_one_slot(start_node(), [] { EXPECT_GT(fake_rdma::census().remote_regions, 0); });
  EXPECT_THAT(error_of([&] {
                fabric::RemoteMemory({node->url(), tenant.path});
              }),
              HasSubstr("gives no chunks"));
}

TEST_F(Windows, ThePoolIsRegisteredBeforeAnyTenantComesAndNotAgain) {
  start_node();
  EXPECT_EQ(fake_rdma::census().locked_bytes, pool_bytes);
  EXPECT_EQ(fake_rdma::census().remote_regions, 0);
  page_one_slot(node->url(), [] {
    EXPECT_GT(fake_rdma::census().bound_windows, 0);
    EXPECT_LT(fake_rdma::census().locked_bytes, 2 * pool_bytes);
  });
}

// A NIC would go on using a page that was dropped, with its last tenant's bytes.
TEST_F(Windows, ARegisteredPoolIsZeroedInPlace) {
  start_node();
  const memnode::PoolMemory& pool = node->store().pool;
  pool.bytes()[0] = 1;
  pool.zero(pool.bytes());
  unsigned char present = 0;
  ASSERT_EQ(mincore(pool.bytes().data(), page_bytes, &present), 0);
  EXPECT_EQ(present & 1, 1);
  EXPECT_EQ(pool.bytes()[0], 0);
}

TEST_F(Windows, APagerGetsGrantsWhereTheWholePoolCannotBePinned) {
  fake_rdma::limit_locked_memory(7 * mib);
  page_one_slot(start_node(), [] { EXPECT_GT(fake_rdma::census().remote_regions, 0); });
}

TEST_F(Windows, APoolThatCannotBePinnedAtAllStopsTheStart) {
  fake_rdma::install({{.registration_error = EFAULT}});
  EXPECT_THAT(error_of([&] { start_node(); }), HasSubstr("--backing file must be on tmpfs or hugetlbfs"));
}

TEST_F(Windows, BlocksOutliveAConnectionAndTheirWindowsGoWithThem) {
  fabric::SealedBlocks memory({start_node(), tenant.path}, {secure::require_cpu_engine()});
  std::vector<u8> written = pattern(50'000, 1);
  std::vector<u8> read(written.size());
  const u64 block = memory.allocate(written.size());
  memory.transfer({{{block, 0, written, true}}});
  fake_rdma::break_responders();
  memory.transfer({{{block, 0, read, false}}});
  EXPECT_EQ(read, written);
  EXPECT_EQ(fake_rdma::census().bound_windows, 13);
  memory.free(block);
  EXPECT_EQ(fake_rdma::census().bound_windows, 0);
}

// These make no TCP socket, so they can use the fake NICs' own addresses.
class Listening : public OnFakeNic, public memnode::Gate {
 protected:
  bool admit(const wire::Ticket& /*ticket*/, wire::Fabric /*fabric*/, const std::string& /*host*/,
             const Accept& /*accept*/) override {
    return false;
  }
  std::unique_ptr<memnode::VerbsResponder> listen(const std::string& host) {
    return memnode::VerbsResponder::listen(address_of(host), pool.bytes(), *this);
  }

  posix::Mapping pool = posix::Mapping::anonymous(mib);
};

TEST_F(Listening, AnAddressRegistersThePoolWithItsOwnDeviceOnly) {
  fake_rdma::install({{.registration_error = ENOMEM}, {}});
  const auto responder = listen("192.0.2.2");
  EXPECT_EQ(fake_rdma::census().locked_bytes, mib);
}

TEST_F(Listening, AWildcardRegistersThePoolWithEveryDeviceThatHasWindows) {
  for (const char* wildcard : {"0.0.0.0", "::"}) {
    fake_rdma::install({{}, {.port_up = false}, {.has_windows = false}, {.kind = Nic::Kind::iwarp}});
    testing::internal::CaptureStderr();
    const auto responder = listen(wildcard);
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              "farseal: not every RDMA device can be used: fake3 is neither InfiniBand nor RoCE\n");
    EXPECT_EQ(fake_rdma::census().locked_bytes, 2 * mib);
    for (const char* host : {"192.0.2.1", "192.0.2.2"})
      responder->open_domain(address_of(host))->open_chunks(nullptr);
    EXPECT_EQ(fake_rdma::census().registrations, 2);
  }
}

TEST_F(Listening, AWildcardNamesTheDeviceThatFailed) {
  fake_rdma::install({Nic{}, Nic{}});
  {
    fake_rdma::limit_locked_memory(mib + mib / 2);
    testing::internal::CaptureStderr();
    const auto responder = listen("0.0.0.0");
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::ContainsRegex("fake1 will give grants.*ulimit -l.*listen on its address"));
  }
  fake_rdma::install({{.kind = Nic::Kind::iwarp}});
  EXPECT_EQ(error_of([&] { listen("0.0.0.0"); }),
            "no RDMA device can be used: fake0 is neither InfiniBand nor RoCE");
}

TEST_F(Listening, ADeviceThatComesLaterGivesGrantsButNoChunks) {
  const auto responder = listen("0.0.0.0");
  fake_rdma::plug_in({});
  const auto domain = responder->open_domain(address_of("192.0.2.2"));
  EXPECT_THAT(error_of([&] { domain->open_chunks(nullptr); }), HasSubstr("fake1: it was not there when"));
  domain->expose(pool.bytes().first(page_bytes));
  EXPECT_EQ(fake_rdma::census().remote_regions, 1);
}

}  // namespace
}  // namespace farseal::test
