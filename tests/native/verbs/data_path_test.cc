// What reaches the NIC when a page queue uses a cluster, straight or through the software RNIC's Forwarder.
#include <list>
#include <thread>

#include "fabric/cluster/cluster.h"
#include "fabric/rnic/engine.h"
#include "fabric/rnic/forwarder.h"
#include "memnode/daemon.h"
#include "secure_path/page_queue.h"
#include "tests/native/core/test_rig.h"
#include "tests/native/verbs/rig.h"

namespace farseal::test {
namespace {

using fake_rdma::Census;
using secure::Crypto;

constexpr u64 timeout_ns = 60 * second_ns;
constexpr size_t pages = 80;  // more than a channel has mkeys
constexpr size_t depth = 16;

// The parameter is whether the Forwarder is in the way, with keys and pages on different threads.
class DataPath : public OnFakeNic, public testing::WithParamInterface<bool>, public rnic::Waker {
 protected:
  void wake_engine() override { eventfd_write(engine->doorbell(), 1); }

  void start(Nic::Kind kind, Crypto crypto, u64 replicas = 1) {
    fake_rdma::install({{.kind = kind}});
    rig.clock_step_ns = 0;
    route = secure::choose_route(crypto, secure::gcrypt_engine, false).route;
    fabric::Cluster::Settings settings{.credential = tenant.path,
                                       .replicas = replicas,
                                       .timeout_ns = timeout_ns,
                                       .transport = {rig.local.bytes(), route.may_offload(), ""}};
    while (nodes.size() < replicas) {
      const memnode::Daemon::Settings node{"rdma://127.0.0.1:0", 8 * mib, "", tenant.path};
      settings.nodes.push_back(nodes.emplace_back(node).url());
    }
    link = &cluster.emplace(settings, counters);
    if (GetParam()) {
      forwarder = std::make_unique<rnic::Forwarder>(*rig.device, *cluster, 0);
      engine.emplace(*rig.device, *forwarder, 3);
      link = &driver;
    }
    keys.emplace(rig, control.emplace(rig, *link, timeout_ns), route, ~u64{0});
  }

  // Returns how many were intact. A read that is intact must have the page's bytes.
  size_t move_all(secure::PageQueue& queue, bool reading) {
    if (!reading) ++version;
    size_t intact = 0;
    for (u64 started = 0, finished = 0; finished < pages; std::this_thread::yield()) {
      for (; started < pages && queue.room() != 0; ++started) {
        const DmaBuffer frame = frames.at(started * page_bytes);
        std::ranges::copy(pattern(page_bytes, reading ? 0 : started + version), frame.data);
        const secure::PageTransfer page{
            frame, started * secure::sealed_bytes, {started, version}, 0, started};
        reading ? queue.read(page) : queue.write(page);
      }
      const std::optional<secure::PageQueue::Finished> done = queue.finish_one();
      if (!done) continue;
      ++finished;
      const u8* bytes = done->transfer.frame.data;
      if (!done->intact) continue;
      ++intact;
      EXPECT_EQ(std::vector(bytes, bytes + page_bytes), pattern(page_bytes, done->transfer.cookie + version));
    }
    return intact;
  }

  void round_trip(secure::PageQueue& queue) {
    EXPECT_EQ(move_all(queue, false), pages);
    EXPECT_EQ(move_all(queue, true), pages);
  }

  TextFile tenant{"test " + std::string(32, 'a')};
  TestRig rig{page_bytes};
  DmaBuffer frames = rig.allocate_dma(pages * page_bytes);
  fabric::NodeCounters counters;
  std::list<memnode::Daemon> nodes;
  std::optional<fabric::Cluster> cluster;
  std::unique_ptr<rnic::Forwarder> forwarder;
  std::optional<rnic::Engine> engine;
  rnic::Driver driver{*rig.device, *this};
  fabric::Link* link = nullptr;
  secure::Route route;
  std::optional<secure::ControlQueue> control;
  std::optional<secure::KeyRing> keys;
  u64 version = 0;
};

INSTANTIATE_TEST_SUITE_P(Forwarded, DataPath, testing::Bool());

TEST_P(DataPath, TheNicMovesCpuSealedPagesInPlaceToEveryCopyAndAfterABreak) {
  start(Nic::Kind::plain, Crypto::gcrypt, 2);
  secure::PageQueue queue(rig, *link, *keys, route, depth, timeout_ns);
  fake_rdma::watch(rig.local.bytes());
  round_trip(queue);
  EXPECT_EQ(fake_rdma::census().watched_transfers, 3 * pages);

  fake_rdma::break_responders();
  EXPECT_EQ(move_all(queue, true), pages);
  EXPECT_GE(fake_rdma::census().watched_transfers, 4 * pages);
  ++version;
  EXPECT_THROW(move_all(queue, true), Stopped);  // every copy is stale now
}

TEST_P(DataPath, TheNicMovesUnsealedPagesInPlace) {
  start(Nic::Kind::single_block, Crypto::none);
  secure::PageQueue queue(rig, *link, *keys, route, depth, timeout_ns);
  fake_rdma::watch({frames.data, pages * page_bytes});
  round_trip(queue);
  EXPECT_EQ(fake_rdma::census().watched_transfers, 2 * pages);
}

TEST_P(DataPath, EachTechniqueChangesWhatTheNicIsAskedFor) {
  start(Nic::Kind::single_block, Crypto::rnic);
  constexpr size_t all = 2 * pages;
  const auto counts_with = [&](secure::Techniques techniques) {
    secure::PageQueue queue(rig, *link, *keys, route, depth, timeout_ns, techniques);
    round_trip(queue);  // so that every mkey of the pool has been used
    const Census before = fake_rdma::census();
    round_trip(queue);
    const Census after = fake_rdma::census();
    EXPECT_EQ(after.encrypted_transfers - before.encrypted_transfers, all);
    return std::array{after.lone_configures - before.lone_configures,
                      after.signaled_configures - before.signaled_configures,
                      after.mkeys_used - before.mkeys_used};
  };
  EXPECT_THAT(counts_with({}), testing::ElementsAre(0, 0, 0));
  EXPECT_THAT(counts_with({.batching = false}), testing::ElementsAre(all, all, 0));
  EXPECT_THAT(counts_with({.unsignaled = false}), testing::ElementsAre(0, all, 0));
  EXPECT_THAT(counts_with({.pooling = false}), testing::ElementsAre(0, 0, all));
  EXPECT_THAT(counts_with({false, false, false}), testing::ElementsAre(all, all, all));
}

}  // namespace
}  // namespace farseal::test
