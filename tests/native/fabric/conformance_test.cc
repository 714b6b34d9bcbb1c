// What fabric/queue_pair.h promises, on every fabric.
#include <fstream>
#include <random>

#include "base/posix/clock.h"
#include "crypto/gcrypt/engine.h"
#include "secure_path/offload.h"
#include "tests/native/fabric/fabric.h"

namespace farseal::test {

using fabric::Opcode;
using fabric::QueuePair;
using fabric::Status;
using fabric::WorkRequest;
using secure::Cipher;
using secure::sealed_bytes;

void Conformance::SetUp() {
  const FabricKind& kind = GetParam();
  if (kind.prepare != nullptr) kind.prepare();
  if (kind.listen.empty()) {
    link = &mapped.emplace(local.bytes(), pool);
    if (kind.through_rnic) {
      requester = std::make_unique<rnic::Requester>(rnic::Requester::Wiring{*device, local.bytes(), pool},
                                                    secure::require_cpu_engine());
    }
  } else {
    const std::string tenant = testing::TempDir() + "farseal-tenant-" + std::to_string(getpid());
    std::ofstream(tenant) << "test " << std::string(32, 'a');
    fabric::Cluster::Settings settings{.credential = tenant,
                                       .replicas = kind.replicas,
                                       .timeout_ns = 60'000'000'000,
                                       .most_bytes = node_bytes,
                                       .transport = {local.bytes(), true, ""}};
    for (u64 node = 0; node < kind.nodes; ++node)
      settings.nodes.push_back(
          daemons.emplace_back(memnode::Daemon::Settings{kind.listen, 16 * mib, "", tenant}).url());
    link = &cluster.emplace(settings, counters);
    std::remove(tenant.c_str());
    ASSERT_EQ(cluster->offloads_in_hardware(), kind.offloads_in_hardware);
    if (kind.through_rnic) requester = std::make_unique<rnic::Forwarder>(*device, *link, 0);
  }
  if (requester) link = &driver;
}

fabric::Completion Conformance::wait(QueuePair& queue) {
  for (const u64 start = posix::monotonic_ns(); posix::monotonic_ns() - start < 100'000'000'000;) {
    if (requester) requester->poll();
    if (const std::optional<fabric::Completion> completion = queue.poll()) return *completion;
  }
  throw std::runtime_error("no completion came");
}

Status Conformance::run(QueuePair& queue, const std::vector<WorkRequest>& chain) {
  EXPECT_TRUE(queue.post(chain));
  return wait(queue).status;
}

std::span<u8> Conformance::randomize(u64 offset, size_t bytes) {
  const std::span<u8> range = local.bytes().subspan(offset, bytes);
  std::ranges::generate(range, std::independent_bits_engine<std::mt19937_64, 8, u32>(seed++));
  return range;
}

void Conformance::load_key(QueuePair& queue, u32 number, secure::PageKey& key, Cipher cipher) {
  const std::span<u8> raw = randomize(0, secure::default_key_bytes(cipher));
  ASSERT_TRUE(key.load(raw, cipher));
  const Opcode opcode = cipher == Cipher::aes_gcm ? Opcode::load_gcm_key : Opcode::load_key;
  ASSERT_EQ(run(queue, {{.opcode = opcode, .key = number, .length = raw.size()}}), Status::success);
}

namespace {

constexpr u64 room = 2 * page_bytes;  // between buffers in local memory

WorkRequest transfer(Opcode opcode, u64 buffer, u64 slot, u64 id = 0, u64 length = sealed_bytes) {
  return {
      .id = id, .opcode = opcode, .length = length, .local = buffer * room, .remote = slot * sealed_bytes};
}

std::vector<WorkRequest> offloaded(WorkRequest data, fabric::ContextId context, u32 key,
                                   secure::Tweak tweak) {
  data.context = context;
  const auto chain = secure::offload_chain(data, key, tweak);
  return {chain.begin(), chain.end()};
}

#define REQUIRE_CONTEXT(name, queue)                                             \
  const auto name = (queue).create_context().value_or(fabric::no_context);       \
  if ((name) == fabric::no_context) {                                            \
    ASSERT_TRUE(mapped && !requester) << "only a bare mapping may lack offload"; \
    return;                                                                      \
  }

TEST_P(Conformance, NewMemoryIsZeros) {
  const std::span<u8> buffer = randomize(0, sealed_bytes);
  ASSERT_EQ(run(open(), {transfer(Opcode::read, 0, slots - 1)}), Status::success);
  EXPECT_EQ(std::ranges::count(buffer, 0), sealed_bytes);
}

TEST_P(Conformance, AnotherQueuePairReadsBackAnyLengthAndNoMore) {
  QueuePair& writer = open();
  QueuePair& reader = open();
  for (const u64 length : {u64{1}, u64{63}, u64{page_bytes}, u64{sealed_bytes}}) {
    const std::span<u8> written = randomize(0, length);
    const u8 beyond = randomize(room, length + 1).back();
    ASSERT_EQ(run(writer, {transfer(Opcode::write, 0, length % slots, 0, length)}), Status::success);
    ASSERT_EQ(run(reader, {transfer(Opcode::read, 1, length % slots, 0, length)}), Status::success);
    EXPECT_TRUE(std::ranges::equal(written, local.bytes().subspan(room, length)));
    EXPECT_EQ(local.data()[room + length], beyond);
  }
}

// Reads and writes of a few slots, with a deep queue kept full.
TEST_P(Conformance, RequestsRunAndCompleteInOrder) {
  constexpr u64 depth = 200;
  constexpr u64 count = 1000;
  QueuePair& queue = open(depth);
  std::mt19937_64 random(1);
  std::vector<u8> model(slots);
  std::vector<u8> expected(count);
  for (u64 posted = 0, done = 0; done < count; ++done) {
    for (; posted < std::min(count, done + depth); ++posted) {
      const u64 slot = random() % 8 * (slots / 8) + random() % 2;
      const bool writing = random() % 2 == 0;
      if (writing) model[slot] = static_cast<u8>(random());
      expected[posted] = model[slot];
      std::memset(local.data() + posted % depth * room, writing ? model[slot] : ~model[slot], sealed_bytes);
      ASSERT_TRUE(queue.post(
          std::array{transfer(writing ? Opcode::write : Opcode::read, posted % depth, slot, posted)}));
    }
    const fabric::Completion completion = wait(queue);
    ASSERT_EQ(completion.id, done);
    ASSERT_EQ(completion.status, Status::success);
    ASSERT_EQ(std::ranges::count(local.bytes().subspan(done % depth * room, sealed_bytes), expected[done]),
              sealed_bytes);
  }
}

TEST_P(Conformance, UnsignaledRequestsAreSilentAndHoldTheirRoom) {
  QueuePair& queue = open(3);
  WorkRequest quiet = transfer(Opcode::write, 0, 0, 1);
  quiet.signaled = false;
  ASSERT_TRUE(queue.post(std::array{quiet, quiet}));
  EXPECT_FALSE(queue.post(std::array{quiet, transfer(Opcode::read, 1, 0, 2)}));
  ASSERT_TRUE(queue.post(std::array{transfer(Opcode::read, 1, 0, 3)}));
  EXPECT_EQ(wait(queue).id, 3);
  EXPECT_FALSE(queue.poll());
  EXPECT_EQ(run(queue, {quiet, quiet, transfer(Opcode::read, 1, 0)}), Status::success);
}

TEST_P(Conformance, AnErrorFlushesItsOwnQueuePairOnly) {
  const std::vector<std::pair<WorkRequest, Status>> errors{
      {transfer(Opcode::read, 0, slots), Status::remote_access_error},
      {{.opcode = Opcode::write, .length = 16, .remote = ~u64{7}}, Status::remote_access_error},
      {transfer(Opcode::read, local.size() / room, 0), Status::local_access_error},
      {{.opcode = static_cast<Opcode>(99), .length = 16}, Status::bad_request}};
  randomize(0, sealed_bytes);
  for (auto [bad, status] : errors) {
    QueuePair& queue = open();
    WorkRequest later = transfer(Opcode::write, 0, 5);
    bad.signaled = later.signaled = false;
    EXPECT_EQ(run(queue, {transfer(Opcode::write, 0, 4), bad, later}), Status::success);
    EXPECT_EQ(wait(queue).status, status);
    EXPECT_EQ(wait(queue).status, Status::flushed);
    EXPECT_EQ(run(queue, {later}), Status::flushed);
  }
  ASSERT_EQ(run(open(), {transfer(Opcode::read, 0, 5)}), Status::success);
  EXPECT_EQ(std::ranges::count(local.bytes().first(sealed_bytes), 0), sealed_bytes) << "a flushed write ran";
}

TEST_P(Conformance, OffloadMakesFormatOneAndCatchesBadPages) {
  QueuePair& queue = open();
  REQUIRE_CONTEXT(context, queue);
  for (const Cipher cipher : {Cipher::xts_crc64, Cipher::aes_gcm}) {
    secure::PageKey key;
    load_key(queue, 3, key, cipher);
    const secure::Tweak tweak{7, 9};
    const std::span<u8> page = randomize(0, page_bytes);
    std::array<u8, sealed_bytes> sealed{};
    secure::gcrypt_engine().engine->seal(key, tweak, page.data(), sealed.data());
    const auto opens = [&](secure::Tweak expected) {
      EXPECT_EQ(run(queue, offloaded(transfer(Opcode::read, 2, 300), context, 3, expected)), Status::success);
      return queue.context_saw_intact_page(context);
    };

    ASSERT_EQ(run(queue, offloaded(transfer(Opcode::write, 0, 300), context, 3, tweak)), Status::success);
    ASSERT_EQ(run(queue, {transfer(Opcode::read, 1, 300)}), Status::success);
    EXPECT_TRUE(std::ranges::equal(sealed, local.bytes().subspan(room, sealed_bytes)));
    EXPECT_FALSE(opens({7, 8}));
    EXPECT_TRUE(opens(tweak));
    EXPECT_TRUE(std::ranges::equal(page, local.bytes().subspan(2 * room, page_bytes)));
    for (const size_t byte : {size_t{0}, page_bytes, sealed_bytes - 1}) {
      local.data()[room + byte] ^= 1;
      ASSERT_EQ(run(queue, {transfer(Opcode::write, 1, 300)}), Status::success);
      EXPECT_FALSE(opens(tweak)) << byte;
      local.data()[room + byte] ^= 1;
    }
  }
  EXPECT_EQ(counters.nic_sealed_pages.get() != 0, GetParam().offloads_in_hardware);
}

TEST_P(Conformance, TheScrubOpensWhatANicHasSealed) {
  if (!GetParam().offloads_in_hardware) GTEST_SKIP() << "only a NIC hides the sealed bytes";
  QueuePair& queue = open();
  REQUIRE_CONTEXT(context, queue);
  secure::PageKey key;
  load_key(queue, 3, key, Cipher::xts_crc64);
  ASSERT_EQ(run(queue, offloaded(transfer(Opcode::write, 0, 5), context, 3, {7, 9})), Status::success);
  const auto rises = [](const Counter& counter) {
    for (const posix::Deadline patience(60'000'000'000); counter.get() == 0 && patience.left_ms() != 0;)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return counter.get() != 0;
  };
  ASSERT_TRUE(rises(counters.scrubbed_bytes));
  EXPECT_EQ(counters.ruined_pages.get(), 0);

  for (const memnode::Daemon& daemon : daemons) {
    const std::span<u8> memory = daemon.store().pool.bytes();
    for (size_t chunk = 0; chunk < memory.size(); chunk += mib) memory[chunk + 5 * sealed_bytes] ^= 1;
  }
  EXPECT_TRUE(rises(counters.ruined_pages));
}

TEST_P(Conformance, OffloadNeedsAConfigureEachTimeAndAKey) {
  QueuePair& queue = open();
  REQUIRE_CONTEXT(context, queue);
  secure::PageKey key;
  load_key(queue, 1, key, Cipher::xts_crc64);
  const std::vector<WorkRequest> chain = offloaded(transfer(Opcode::write, 0, 0), context, 1, {1, 1});
  EXPECT_EQ(run(queue, chain), Status::success);
  EXPECT_EQ(run(queue, {chain[1]}), Status::bad_request);

  QueuePair& other = open();
  ASSERT_EQ(other.create_context(), context);
  EXPECT_EQ(run(other, chain), Status::success);
  EXPECT_EQ(run(other, {{.opcode = Opcode::drop_key, .key = 1}}), Status::success);
  EXPECT_EQ(run(other, chain), Status::bad_request);
}

}  // namespace
}  // namespace farseal::test
