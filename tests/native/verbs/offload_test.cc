// The mlx5 offload, on each kind of fake NIC.
#include <gcrypt.h>

#include <thread>

#include "base/posix/flag.h"
#include "crypto/gcrypt/engine.h"
#include "crypto/known_answer.h"
#include "tests/native/verbs/rig.h"

namespace farseal::test {
namespace {

using fake_rdma::Flaw;
using secure::Cipher;
using secure::sealed_bytes;
using testing::IsEmpty;

class Offload : public OnFakeNic {
 protected:
  void prepare(const Nic& nic, const std::string& nic_keys = "") {
    fake_rdma::install({nic});
    node = std::make_unique<Node>();
    transport =
        fabric::make_verbs_transport({.local_memory = pages.bytes(), .offload = true, .nic_keys = nic_keys});
    load(0, pattern(secure::xts128_key_bytes, 1));
  }

  void load(u32 number, std::span<const u8> raw, Cipher cipher = Cipher::xts_crc64) {
    ASSERT_TRUE(keys[number].load(raw, cipher));
    transport->load_key(number, keys[number]);
  }

  // Returns the error, if any, and adds to `logged`.
  std::string connect() {
    testing::internal::CaptureStderr();
    std::string error = error_of([&] { channel = transport->connect(node->dial()); });
    logged += testing::internal::GetCapturedStderr();
    return error;
  }

  void reset() {
    channel.reset();
    transport.reset();
    node.reset();
    logged.clear();
  }

  u8* page(size_t index) const { return pages.data() + index * page_bytes; }
  std::vector<u8> contents_of(size_t index) const { return {page(index), page(index + 1)}; }
  static secure::Tweak tweak_of(u64 index) { return {~index, (index + 1) << 40}; }

  // Page `index` has a slot of that number on the node.
  Transfer moving(bool reads, u64 index, u32 key = 0) const {
    return {.id = index,
            .reading = reads,
            .local = page(index),
            .length = sealed_bytes,
            .remote = node->grant().at(index * sealed_bytes),
            .key = &keys[key],
            .key_number = key,
            .tweak = tweak_of(index)};
  }

  std::vector<u8> sealed_by_cpu(u64 index, u32 key = 0) const {
    std::vector<u8> sealed(sealed_bytes);
    secure::fastest_cpu_engine().engine->seal(keys[key], tweak_of(index), pattern(page_bytes, index).data(),
                                              sealed.data());
    return sealed;
  }

  void store(u64 index, const std::vector<u8>& sealed) const {
    std::ranges::copy(sealed, node->memory() + index * sealed_bytes);
  }

  void expect_round_trip(u32 key = 0) {
    std::ranges::copy(pattern(page_bytes, 0), page(0));
    ASSERT_EQ(outcome_of(*channel, moving(false, 0, key)), "intact");
    EXPECT_EQ(node->stored(0, sealed_bytes), sealed_by_cpu(0, key));
    store(1, sealed_by_cpu(1, key));
    ASSERT_EQ(outcome_of(*channel, moving(true, 1, key)), "intact");
    EXPECT_EQ(contents_of(1), pattern(page_bytes, 1));
  }

  posix::Mapping pages = posix::Mapping::anonymous(Channel::depth * page_bytes);
  std::array<secure::PageKey, 3> keys;
  std::unique_ptr<Node> node;
  std::unique_ptr<fabric::Transport> transport;
  std::unique_ptr<Channel> channel;
  std::string logged;
};

struct Variant {
  const char* name;
  Nic nic;
  const char* fall_back = nullptr;  // the reason
};

std::ostream& operator<<(std::ostream& out, const Variant& variant) { return out << variant.name; }

class WorkingOffload : public Offload, public testing::WithParamInterface<Variant> {
 protected:
  void SetUp() override {
    prepare(GetParam().nic, TextFile(fake_rdma::nic_keys_text).path);
    ASSERT_EQ(connect(), "no error");
  }
};

INSTANTIATE_TEST_SUITE_P(
    Nics, WorkingOffload,
    testing::Values(
        Variant{"single_block", {}}, Variant{"multi_block", {.kind = Nic::Kind::multi_block}},
        Variant{"wrapped_only", {.wrapped_only = true}},
        Variant{"no_crc64", {.crc64 = false}, "it has no CRC64"},
        Variant{"other_crc", {.flaw = Flaw::crc_high_byte_first}, "its trailer differs from the CPU's"},
        Variant{"misses_bad_crc", {.flaw = Flaw::misses_bad_crc}, "it accepted a corrupt page"},
        Variant{"drops_pad", {.flaw = Flaw::drops_pad}, "it rejected a page that the CPU had sealed"}),
    testing::PrintToStringParamName());

TEST_P(WorkingOffload, MakesThePublishedPage) {
  EXPECT_TRUE(channel->offloads(Cipher::xts_crc64));
  EXPECT_FALSE(channel->offloads(Cipher::aes_gcm));
  std::array<u8, secure::xts128_key_bytes> raw{};
  secure::known_key(raw);
  load(1, raw);
  secure::known_page(page(0));
  Transfer transfer = moving(false, 0, 1);
  transfer.tweak = secure::known_tweak();
  ASSERT_EQ(outcome_of(*channel, transfer), "intact");
  EXPECT_TRUE(secure::is_known_sealed_page(node->memory()));
}

TEST_P(WorkingOffload, TestsItselfOnceAndSaysIfItFallsBack) {
  const fake_rdma::Census before = fake_rdma::census();
  ASSERT_EQ(connect(), "no error");
  EXPECT_EQ(fake_rdma::census().doorbells, before.doorbells);

  expect_round_trip();
  const char* reason = GetParam().fall_back;
  EXPECT_EQ(fake_rdma::census().encrypted_transfers - before.encrypted_transfers, 2U);
  EXPECT_EQ(fake_rdma::census().signed_transfers - before.signed_transfers, reason != nullptr ? 0U : 2U);
  const std::string opening = "farseal: fake0: the CPU will make and check each page's trailer, since ";
  EXPECT_EQ(logged, reason != nullptr ? opening + reason + "\n" : "");
}

TEST_P(WorkingOffload, AFullQueueTakesOneDoorbellAndOneCompletionForEachPage) {
  load(1, pattern(secure::xts256_key_bytes, 2));
  const fake_rdma::Census before = fake_rdma::census();
  for (const bool reads : {false, true}) {
    for (u32 index = 0; index < Channel::depth; ++index) {
      std::ranges::copy(pattern(page_bytes, reads ? 999 : index), page(index));
      channel->start(moving(reads, index, index % 2));
    }
    channel->flush();
    expect_done_in_order(*channel, Channel::depth);
  }
  for (u32 index = 0; index < Channel::depth; ++index) {
    EXPECT_EQ(node->stored(index * sealed_bytes, sealed_bytes), sealed_by_cpu(index, index % 2));
    EXPECT_EQ(contents_of(index), pattern(page_bytes, index));
  }
  EXPECT_EQ(fake_rdma::census().doorbells - before.doorbells, 2U);
  EXPECT_EQ(fake_rdma::census().completions - before.completions, 2 * Channel::depth);
}

TEST_P(WorkingOffload, RejectsEveryBadPageAndGoesOn) {
  const std::vector<u8> good = sealed_by_cpu(0);
  for (size_t block = 0; block < sealed_bytes / 16; block += 4) {  // which uses one mkey twice
    store(0, good);
    node->memory()[block * 16 + block % 16] ^= 0x10;
    ASSERT_EQ(outcome_of(*channel, moving(true, 0)), "corrupt") << block;
  }
  store(0, good);
  Transfer stale = moving(true, 0);
  ++stale.tweak.version;
  EXPECT_EQ(outcome_of(*channel, stale), "corrupt");
  EXPECT_EQ(outcome_of(*channel, moving(true, 0)), "intact");
}

// The NIC's CRC does not cover the pad.
TEST_P(WorkingOffload, RejectsAPageWhoseOnlyFaultIsItsPad) {
  store(0, sealed_by_cpu(0));
  std::vector<u8> unit = node->stored(0, sealed_bytes);
  const secure::Tweak tweak = tweak_of(0);
  gcry_cipher_hd_t cipher = nullptr;
  ASSERT_EQ(gcry_cipher_open(&cipher, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_XTS, 0), 0U);
  gcry_cipher_setkey(cipher, keys[0].raw().data(), keys[0].raw().size());
  for (const char* expected : {"corrupt", "intact"}) {  // the second change undoes the first
    gcry_cipher_setiv(cipher, &tweak, sizeof(tweak));
    gcry_cipher_decrypt(cipher, unit.data(), unit.size(), nullptr, 0);
    unit.back() ^= 1;
    gcry_cipher_setiv(cipher, &tweak, sizeof(tweak));
    gcry_cipher_encrypt(cipher, unit.data(), unit.size(), nullptr, 0);
    store(0, unit);
    EXPECT_EQ(outcome_of(*channel, moving(true, 0)), expected);
  }
  gcry_cipher_close(cipher);
}

TEST_F(Offload, PlainAndSealedTransfersShareABatchAndKeepTheirOrder) {
  prepare({});
  ASSERT_EQ(connect(), "no error");
  store(0, sealed_by_cpu(0));
  std::vector<u8> before(sealed_bytes);
  std::vector<u8> after(sealed_bytes);
  Transfer replacement = moving(false, 2);
  replacement.remote = node->grant();
  std::ranges::copy(pattern(page_bytes, 2), page(2));
  for (const Transfer& transfer :
       {moving(true, 0), reading(before, node->grant(), 1), replacement, reading(after, node->grant(), 3)})
    channel->start(transfer);
  channel->flush();
  expect_done_in_order(*channel, 4);
  EXPECT_EQ(contents_of(0), pattern(page_bytes, 0));
  EXPECT_EQ(before, sealed_by_cpu(0));
  EXPECT_EQ(after, sealed_by_cpu(2));
}

TEST_F(Offload, AFullQueueCanFailWithoutOverflowing) {
  prepare({});
  ASSERT_EQ(connect(), "no error");
  for (u32 index = 0; index < Channel::depth; ++index) channel->start(moving(true, index));
  channel->flush();
  fake_rdma::break_responders();
  EXPECT_FALSE(next_done(*channel));
  EXPECT_STREQ(channel->fault(), "its RDMA device no longer answers");
}

TEST_F(Offload, AnAbandonedReadLeavesItsPageAlone) {
  prepare({});
  ASSERT_EQ(connect(), "no error");
  channel->start(moving(true, 0));
  channel->flush();
  channel->abandon();
  fake_rdma::run_requests();
  EXPECT_EQ(contents_of(0), std::vector<u8>(page_bytes));
}

TEST_F(Offload, KeysEnterAndLeaveTheNic) {
  prepare({});
  load(1, pattern(secure::gcm256_key_bytes, 2), Cipher::aes_gcm);
  ASSERT_EQ(connect(), "no error");
  EXPECT_EQ(fake_rdma::census().keys, 1U);
  load(2, pattern(secure::xts128_key_bytes, 3));
  load(2, pattern(secure::xts128_key_bytes, 4));
  EXPECT_EQ(fake_rdma::census().keys, 2U);
  expect_round_trip(2);

  transport->drop_key(2);
  EXPECT_EQ(fake_rdma::census().keys, 1U);
  EXPECT_THAT(outcome_of(*channel, moving(false, 0, 2)), HasSubstr("never loaded"));
  EXPECT_THAT(error_of([&] { transport->load_key(fabric::max_keys, keys[0]); }),
              HasSubstr("beyond the last"));
}

TEST_F(Offload, APageOutsideLocalMemoryIsRefused) {
  prepare({});
  for (u8* local : {page(0) - 1, page(Channel::depth - 1) + 1}) {
    ASSERT_EQ(connect(), "no error");
    Transfer transfer = moving(true, 0);
    transfer.local = local;
    EXPECT_THAT(outcome_of(*channel, transfer), HasSubstr("outside local memory"));
  }
}

TEST_F(Offload, ANicWhoseCipherDiffersIsAnError) {
  for (const Flaw flaw : {Flaw::reversed_tweak, Flaw::short_tweak}) {
    prepare({.flaw = flaw});
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_THAT(connect(), HasSubstr("fake0 failed its known-answer test: its ciphertext differs"));
    reset();
  }
}

TEST_F(Offload, AFailedMkeyCheckIsABadPageAndEndsTheChannel) {
  prepare({.flaw = Flaw::mkey_check_einval});
  ASSERT_EQ(connect(), "no error");
  expect_round_trip();
  EXPECT_EQ(outcome_of(*channel, moving(true, 5)), "corrupt");
  EXPECT_EQ(channel->fault(), nullptr);
  EXPECT_THAT(outcome_of(*channel, moving(true, 1)), HasSubstr("mkeys unusable"));
  ASSERT_EQ(connect(), "no error");
  expect_round_trip();
  EXPECT_THAT(logged, IsEmpty());
}

TEST_F(Offload, LastingTroubleWithTheNodeIsNotHeldAgainstTheNic) {
  prepare({});
  fabric::Dial dial = node->dial();
  dial.scratch = [&] { return node->grant(1); };
  dial.redial = [&] { return dial; };
  EXPECT_EQ(error_of([&] { transport->connect(dial); }), "it refused access to its memory");

  fake_rdma::stall(true);
  dial.scratch = node->dial().scratch;
  dial.deadline = posix::Deadline(second_ns / 10);
  EXPECT_EQ(error_of([&] { transport->connect(dial); }), "no answer");
  const posix::Flag cancel;
  dial.deadline = posix::Deadline(~u64{0}, cancel.descriptor());
  const std::jthread canceller([&, before = fake_rdma::census().doorbells] {
    while (fake_rdma::census().doorbells == before) std::this_thread::yield();
    cancel.raise();
  });
  EXPECT_EQ(error_of([&] { transport->connect(dial); }), "cancelled");

  fake_rdma::stall(false);
  ASSERT_EQ(connect(), "no error");
  EXPECT_GT(fake_rdma::census().signed_transfers, 0U);
  EXPECT_THAT(logged, IsEmpty());
}

// A NIC may have put its queue pair in error with an earlier transfer, so a plain one's failure counts too.
TEST_F(Offload, AnyFailedTransferInTheTestLeadsToTheFallBack) {
  prepare({});
  fabric::Dial dial = node->dial();
  dial.scratch = [&] { return node->grant(1); };
  channel = transport->connect(dial);
  expect_round_trip();
  EXPECT_EQ(fake_rdma::census().signed_transfers, 0U);
}

TEST_F(Offload, ANicThatCannotOffloadStillMovesBytes) {
  const std::vector<std::pair<Nic, std::string>> cases{
      {{.kind = Nic::Kind::plain}, ""},
      {{.kind = Nic::Kind::mlx5_without_crypto}, ""},
      {{.kind = Nic::Kind::mlx5_without_devx}, "its DEVX interface cannot be opened"},
      {{.failed_selftests = 4}, "its crypto engine failed the firmware's self-tests"},
      {{.wrapped_only = true}, "it takes only wrapped keys, which need --nic-keys"}};
  for (const auto& [nic, reason] : cases) {
    prepare(nic);
    ASSERT_EQ(connect(), "no error");
    EXPECT_FALSE(channel->offloads(Cipher::xts_crc64));
    EXPECT_EQ(logged, reason.empty()
                          ? ""
                          : "farseal: fake0: pages will be sealed in software, since " + reason + "\n");
    EXPECT_EQ(outcome_of(*channel, reading({page(0), page_bytes}, node->grant())), "intact");
    reset();
  }
}

TEST_F(Offload, EachTechniqueSavesADoorbellOrACompletion) {
  prepare({});
  ASSERT_EQ(connect(), "no error");
  store(0, sealed_by_cpu(0));
  const auto costs_with = [&](fabric::Techniques techniques) {
    Transfer read = moving(true, 0);
    read.techniques = techniques;
    const fake_rdma::Census before = fake_rdma::census();
    EXPECT_EQ(outcome_of(*channel, read), "intact");
    return std::pair(fake_rdma::census().doorbells - before.doorbells,
                     fake_rdma::census().completions - before.completions);
  };
  EXPECT_THAT(costs_with({}), testing::Pair(1, 1));
  EXPECT_THAT(costs_with({.unsignaled = false}), testing::Pair(1, 2));
  EXPECT_THAT(costs_with({.batching = false}), testing::Pair(2, 2));
}

TEST_F(Offload, WithoutBatchingATransferAndThoseBehindItWaitForItsConfigure) {
  prepare({});
  ASSERT_EQ(connect(), "no error");
  std::ranges::copy(pattern(page_bytes, 0), page(0));
  Transfer write = moving(false, 0);
  write.techniques.batching = false;
  std::vector<u8> sealed(sealed_bytes);
  channel->start(write);
  channel->start(reading(sealed, node->grant(), 1));
  channel->flush();
  fake_rdma::run_requests();
  EXPECT_EQ(node->stored(0, sealed_bytes), std::vector<u8>(sealed_bytes));
  expect_done_in_order(*channel, 2);
  EXPECT_EQ(sealed, sealed_by_cpu(0));
}

TEST_F(Offload, IsNotUsedUnlessAskedFor) {
  prepare({});
  transport =
      fabric::make_verbs_transport({.local_memory = pages.bytes(), .offload = false, .nic_keys = "absent"});
  ASSERT_EQ(connect(), "no error");
  EXPECT_FALSE(channel->offloads(Cipher::xts_crc64));
}

TEST_F(Offload, LogsInWithEitherSizeOfImportKekButNotAWrongCredential) {
  std::string text = fake_rdma::nic_keys_text;
  text.replace(text.find("id 5"), 4, "id 6").insert(text.size() - 1, "b0b1b2b3b4b5b6b7b8b9babbbcbdbebf");
  prepare({.wrapped_only = true}, TextFile(text).path);
  ASSERT_EQ(connect(), "no error");
  expect_round_trip();
  reset();

  prepare({.wrapped_only = true}, TextFile(text.replace(text.find("4041"), 4, "4042")).path);
  EXPECT_THAT(connect(), HasSubstr("cannot log in to fake0 with credential 3 and import KEK 6 of /"));
}

TEST_F(Offload, LocalMemoryBeyondTheLockedLimitNamesTheFix) {
  prepare({});
  fake_rdma::limit_locked_memory(fake_rdma::census().locked_bytes + pages.size() - 1);
  EXPECT_THAT(connect(), testing::ContainsRegex("register 256 KiB.*ulimit -l"));
}

}  // namespace
}  // namespace farseal::test
