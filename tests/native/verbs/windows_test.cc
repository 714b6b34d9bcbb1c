// A real memory node's chunks, on the fake NIC's type-2 windows.
#include "fabric/cluster/cluster.h"
#include "fabric/remote_memory.h"
#include "memnode/daemon.h"
#include "tests/native/verbs/rig.h"
#include "tests/native/verbs/window_probe.h"

namespace farseal::test {
namespace {

class Windows : public OnFakeNic {
 protected:
  std::string start_node() {
    return node.emplace(memnode::Daemon::Settings{"rdma://127.0.0.1:0", 8 * mib, "", tenant.path}).url();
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

TEST_F(Windows, APagerGetsGrantsFromADeviceWithNone) {
  fake_rdma::install({{.has_windows = false}});
  page_one_slot(start_node(), [] { EXPECT_GT(fake_rdma::census().remote_regions, 0); });
  EXPECT_THAT(error_of([&] {
                fabric::RemoteMemory({node->url(), tenant.path});
              }),
              HasSubstr("gives no chunks"));
}

TEST_F(Windows, APagerGetsGrantsWhereThePoolCannotBePinned) {
  fake_rdma::limit_locked_memory(7 * mib);
  page_one_slot(start_node(), [] { EXPECT_GT(fake_rdma::census().remote_regions, 0); });
}

TEST_F(Windows, BlocksOutliveAConnectionAndTheirWindowsGoWithThem) {
  fabric::RemoteMemory memory({start_node(), tenant.path});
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

}  // namespace
}  // namespace farseal::test
