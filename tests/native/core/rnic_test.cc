// The software RNIC, and the plain mapping beside it, keep verbs' rules.
#include <gmock/gmock.h>

#include "base/posix/clock.h"
#include "fabric/rnic/mapped_link.h"
#include "secure_path/offload.h"
#include "tests/native/core/test_rig.h"

namespace farseal::test {
namespace {

using fabric::Opcode;
using fabric::Status;
using fabric::WorkRequest;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

class Rnic : public testing::Test {
 protected:
  explicit Rnic(bool plain_mapping = false)
      : link(plain_mapping ? static_cast<fabric::Link&>(mapped) : rig) {}

  void post(std::initializer_list<WorkRequest> chain) { ASSERT_TRUE(queue.post(std::span(chain))); }

  std::vector<std::pair<u64, Status>> completions() {
    while (rig.requester.poll()) continue;
    std::vector<std::pair<u64, Status>> found;
    while (const auto completion = queue.poll()) found.emplace_back(completion->id, completion->status);
    return found;
  }

  void load_key() {
    rig.fill_random(rig.local.bytes().first(32));
    post({{.opcode = Opcode::load_key, .length = 32}});
    ASSERT_THAT(completions(), ElementsAre(Pair(0, Status::success)));
  }

  TestRig rig{mib};
  fabric::MappedLink mapped{rig.local.bytes(), rig.pool};
  fabric::Link& link;
  fabric::QueuePair& queue = *link.create_queue_pair(8);
};

class EachLink : public Rnic, public testing::WithParamInterface<bool> {
 protected:
  EachLink() : Rnic(GetParam()) {}
};
INSTANTIATE_TEST_SUITE_P(Mapped, EachLink, testing::Bool());

TEST_P(EachLink, RequestsRunInOrderAndOnlySignaledOnesComplete) {
  rig.local.data()[0] = 7;
  post({{.id = 1, .opcode = Opcode::write, .signaled = false, .length = 1, .local = 0, .remote = 99},
        {.id = 2, .opcode = Opcode::read, .length = 1, .local = 1, .remote = 99}});
  EXPECT_THAT(completions(), ElementsAre(Pair(2, Status::success)));
  EXPECT_EQ(rig.local.data()[1], 7);
}

TEST_P(EachLink, UnsignaledRequestsKeepTheirRoomUntilALaterCompletionIsPolled) {
  const WorkRequest quiet{.signaled = false};
  post({quiet, quiet, quiet, quiet, quiet, quiet, quiet});
  EXPECT_THAT(completions(), IsEmpty());
  EXPECT_FALSE(queue.post(std::array{quiet, quiet}));
  post({{.id = 8}});
  EXPECT_THAT(completions(), ElementsAre(Pair(8, Status::success)));
  EXPECT_TRUE(queue.post(std::array{quiet, quiet}));
}

TEST_P(EachLink, AnErrorFlushesEverythingBehindItOnThatQueuePairAlone) {
  rig.local.data()[0] = 7;
  post({{.id = 1, .signaled = false, .length = 2, .remote = mib - 1},
        {.id = 2, .opcode = Opcode::write, .signaled = false, .length = 1}});
  post({{.id = 3}});
  EXPECT_THAT(completions(), ElementsAre(Pair(1, Status::remote_access_error), Pair(2, Status::flushed),
                                         Pair(3, Status::flushed)));
  EXPECT_EQ(rig.pool[0], 0);

  fabric::QueuePair& other = *link.create_queue_pair(1);
  ASSERT_TRUE(other.post(std::array{WorkRequest{}}));
  EXPECT_EQ(other.poll().value().status, Status::success);
}

TEST(RnicChecks, BadRequestsGetTheirStatus) {
  const std::vector<std::pair<WorkRequest, Status>> cases{
      {{.length = 2, .local = ~u64{0}}, Status::local_access_error},
      {{.length = 1, .local = 16 * mib}, Status::local_access_error},
      {{.length = 2, .remote = ~u64{0}}, Status::remote_access_error},
      {{.opcode = Opcode{77}}, Status::bad_request},
      {{.context = 0, .length = secure::sealed_bytes}, Status::bad_request},  // never configured
      {{.context = 999, .length = secure::sealed_bytes}, Status::bad_request},
      {{.opcode = Opcode::configure, .context = 999}, Status::bad_request},
      {{.opcode = Opcode::configure, .context = 0, .key = fabric::max_keys}, Status::bad_request},
      {{.opcode = Opcode::load_key, .length = 31}, Status::bad_request},
      {{.opcode = Opcode::load_key, .length = 32, .local = 16 * mib - 1}, Status::local_access_error}};
  for (const auto& [request, status] : cases) {
    TestRig rig;
    fabric::QueuePair& queue = *rig.create_queue_pair(1);
    ASSERT_TRUE(queue.post({&request, 1}));
    EXPECT_EQ(queue.poll().value().status, status);
  }
}

TEST_F(Rnic, ABadPageCompletesWithSuccessAndShowsOnItsContextOnce) {
  load_key();
  const fabric::ContextId context = queue.create_context().value();
  ASSERT_TRUE(
      queue.post(secure::offload_chain({.id = 1, .opcode = Opcode::write, .context = context}, 0, {5, 1})));
  ASSERT_TRUE(queue.post(secure::offload_chain({.id = 2, .context = context}, 0, {5, 1})));
  EXPECT_THAT(completions(), ElementsAre(Pair(1, Status::success), Pair(2, Status::success)));
  EXPECT_TRUE(queue.context_saw_intact_page(context));

  ASSERT_TRUE(queue.post(secure::offload_chain({.id = 3, .context = context}, 0, {5, 2})));
  EXPECT_THAT(completions(), ElementsAre(Pair(3, Status::success)));
  EXPECT_FALSE(queue.context_saw_intact_page(context));
  EXPECT_TRUE(queue.context_saw_intact_page(context));
}

TEST_F(Rnic, OneConfigureSealsOnePage) {
  load_key();
  const auto chain = secure::offload_chain({.id = 1, .opcode = Opcode::write, .context = 0}, 0, {5, 1});
  post({chain[0], chain[1], chain[1]});
  EXPECT_THAT(completions(), ElementsAre(Pair(1, Status::success), Pair(1, Status::bad_request)));
}

TEST_F(Rnic, ADroppedKeyIsGone) {
  load_key();
  post({{.id = 1, .opcode = Opcode::drop_key}});
  ASSERT_TRUE(queue.post(secure::offload_chain({.id = 2, .opcode = Opcode::write, .context = 0}, 0, {})));
  EXPECT_THAT(completions(), ElementsAre(Pair(1, Status::success), Pair(2, Status::bad_request)));
}

TEST_F(Rnic, ContextsAndQueuePairsAreBounded) {
  for (size_t made = 0; made < rnic::contexts_per_queue_pair; ++made) EXPECT_EQ(queue.create_context(), made);
  EXPECT_FALSE(queue.create_context());
  EXPECT_EQ(rig.create_queue_pair(rnic::ring_entries + 1), nullptr);
  for (size_t made = 1; made < rnic::max_queue_pairs; ++made) EXPECT_NE(rig.create_queue_pair(1), nullptr);
  EXPECT_EQ(rig.create_queue_pair(1), nullptr);
}

TEST_F(Rnic, ASleepingEngineIsWokenEvenIfThePostMissedIt) {
  rig.frozen = true;
  post({{}});
  EXPECT_EQ(rig.wakes, 0);
  rig.device->engine_asleep = 1;
  EXPECT_FALSE(queue.poll());
  EXPECT_FALSE(queue.poll());
  EXPECT_EQ(rig.wakes, 1);
}

TEST_F(Rnic, OnlyAQueuePairWhoseThreadSleepsRingsTheDoorbell) {
  rig.frozen = true;
  fabric::QueuePair& second = *rig.create_queue_pair(1);
  rig.device->engine_asleep = 0b10;
  post({{}});
  EXPECT_EQ(rig.wakes, 0);
  ASSERT_TRUE(second.post(std::array{WorkRequest{}}));
  EXPECT_EQ(rig.wakes, 1);
}

TEST_F(Rnic, AThreadServesOnlyItsShare) {
  rig.frozen = true;
  fabric::QueuePair& second = *rig.create_queue_pair(1);
  post({{}});
  ASSERT_TRUE(second.post(std::array{WorkRequest{}}));
  EXPECT_TRUE(rig.requester.serve({.first = 1, .threads = 2}));
  EXPECT_FALSE(rig.requester.serve({.first = 1, .threads = 2}));
  EXPECT_TRUE(second.poll());
  EXPECT_FALSE(queue.poll());
}

TEST(RnicLink, ADelayHoldsACompletionBack) {
  constexpr u64 delay_ns = 20'000'000;
  TestRig rig(mib, delay_ns);
  fabric::QueuePair& queue = *rig.create_queue_pair(1);
  const u64 start = posix::monotonic_ns();
  ASSERT_TRUE(queue.post(std::array{WorkRequest{}}));
  while (!queue.poll()) continue;
  EXPECT_GE(posix::monotonic_ns() - start, delay_ns);
}

}  // namespace
}  // namespace farseal::test
