// Sealed blocks on a node whose pool the test reads and changes.
#include <sys/wait.h>

#include <fstream>
#include <random>
#include <set>

#include "base/names.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/blocks/block_sealer.h"
#include "tests/native/chunks/node_fixture.h"

namespace farseal::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Bytes = std::vector<u8>;

struct Protection {
  const char* label;
  const char* crypto;
  const char* cipher;
};

std::ostream& operator<<(std::ostream& out, const Protection& protection) { return out << protection.label; }

constexpr std::array protections{
    Protection{"default", nullptr, nullptr}, Protection{"gcm", "auto", "aes-gcm"},
    Protection{"gcrypt", "gcrypt", "xts-crc64"}, Protection{"gcrypt_gcm", "gcrypt", "aes-gcm"},
    Protection{"rnic", "rnic", nullptr}};

// The first block is one chunk, so its pages lie together in the pool.
class Blocks : public NodeFixture, public testing::WithParamInterface<Protection> {
 protected:
  static constexpr size_t chunk_bytes = mib;

  void SetUp() override {
    options.crypto = GetParam().crypto;
    options.cipher = GetParam().cipher;
    remote = open(chunk_bytes);
    ASSERT_NE(remote, nullptr) << farseal_error();
    block = allocate(chunk_bytes);
  }

  u64 allocate(size_t bytes) const {
    u64 number = 0;
    EXPECT_EQ(farseal_remote_allocate(remote.get(), bytes, &number), 0) << farseal_error();
    return number;
  }
  int try_write(u64 offset, const Bytes& bytes) const {
    return farseal_remote_write(remote.get(), block, offset, bytes.data(), bytes.size());
  }
  void write(u64 offset, const Bytes& bytes) const {
    EXPECT_EQ(try_write(offset, bytes), 0) << farseal_error();
  }
  Bytes read(u64 offset, size_t length) const {
    Bytes bytes(length, 0xee);
    EXPECT_EQ(farseal_remote_read(remote.get(), block, offset, bytes.data(), length), 0) << farseal_error();
    return bytes;
  }

  // The block's first page must have been written, and no other block's.
  std::span<u8> stored(u64 page) {
    if (!start)
      start = round_down(std::ranges::find_if(pool(), std::identity()) - pool().begin(), page_bytes);
    return pool().subspan(*start + page * page_bytes, page_bytes);
  }
  Bytes copy_of_stored(u64 page) { return {stored(page).begin(), stored(page).end()}; }

  void expect_refused(u64 page) const {
    for (const size_t length : {size_t{8}, page_bytes}) {
      Bytes bytes(length, 0xee);
      EXPECT_THAT(refusal(farseal_remote_read(remote.get(), block, page * page_bytes, bytes.data(), length)),
                  AllOf(HasSubstr("integrity"), HasSubstr(url),
                        HasSubstr(Text("offset ", page * page_bytes, " of block ", block).c_str())));
      EXPECT_EQ(bytes, Bytes(length, 0xee));
    }
  }

  Remote remote{nullptr, farseal_remote_close};
  u64 block = 0;
  std::optional<size_t> start;
};

class Sealed : public Blocks {};

const auto label = [](const auto& each) { return each.param.label; };
INSTANTIATE_TEST_SUITE_P(Chunks, Sealed, testing::ValuesIn(protections), label);
INSTANTIATE_TEST_SUITE_P(Chunks, Blocks, testing::Values(protections[0], Protection{"none", "none", nullptr}),
                         label);

// The accesses overlap in the blocks and in one buffer, and some cover more pages than a round trip takes.
TEST_P(Blocks, ATransferEqualsItsAccessesOneAfterAnother) {
  std::map<u64, Bytes> models{{block, Bytes(chunk_bytes)}};
  for (const size_t bytes : {100, 5000, 700'001}) models[allocate(bytes)].resize(bytes);
  std::mt19937 random;
  Bytes buffer(600'000);
  std::ranges::generate(buffer, std::ref(random));
  for (int round = 0; round < 150; ++round) {
    std::generate_n(buffer.begin(), 5000, std::ref(random));
    Bytes expected = buffer;
    std::vector<farseal_access> accesses(1 + random() % (round % 10 == 0 ? 150 : 6));
    for (farseal_access& access : accesses) {
      auto& [number, model] = *std::next(models.begin(), static_cast<int>(random() % models.size()));
      const size_t most = std::array<size_t, 4>{0, 100, 9000, 500'000}[random() % (round % 10 == 5 ? 4 : 3)];
      const size_t offset = round_down(random() % model.size(), random() % 2 == 0 ? 1 : page_bytes);
      const size_t length = std::min(random() % (most + 1), model.size() - offset);
      const size_t place = random() % 5000;
      access = {number, offset, &buffer[place], length, static_cast<int>(random() % 2)};
      if (access.writing != 0) std::copy_n(&expected[place], length, &model[offset]);
      if (access.writing == 0) std::copy_n(&model[offset], length, &expected[place]);
    }
    ASSERT_EQ(farseal_remote_transfer(remote.get(), accesses.data(), accesses.size()), 0) << farseal_error();
    ASSERT_TRUE(buffer == expected) << round;
  }
  for (const auto& [number, model] : models) {
    block = number;
    EXPECT_TRUE(read(0, model.size()) == model);
  }
}

TEST_P(Blocks, OnlyUnsealedOnesShowTheNodeTheirBytes) {
  const Bytes secret(16, 's');
  write(5, secret);
  EXPECT_EQ(std::ranges::search(stored(0), secret).empty(), GetParam().crypto == nullptr);
}

TEST_P(Blocks, AForkedChildCannotWrite) {
  const pid_t child = fork();
  if (child == 0) _exit(refusal(try_write(0, {1})).find("fork") != std::string::npos ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read(0, 1), Bytes{0});
}

TEST_P(Sealed, EqualBytesNeverLookEqualToTheNode) {
  std::set<Bytes> seen;
  for (int round = 0; round < 3; ++round) {
    write(0, Bytes(2 * page_bytes, 7));
    seen.insert({copy_of_stored(0), copy_of_stored(1)});
  }
  EXPECT_EQ(seen.size(), 6);
}

TEST_P(Sealed, AnAlteredZeroedSwappedOrOldPageIsRefusedAndItsNeighbourIsNot) {
  write(0, Bytes(3 * page_bytes, 1));
  const Bytes old = copy_of_stored(1);
  write(page_bytes + 2, {9});
  const Bytes latest = copy_of_stored(1);
  Bytes altered = latest;
  altered.back() ^= 1;
  Bytes spliced = latest;
  std::copy_n(old.begin(), 16, spliced.begin());

  for (const Bytes& lie : {altered, spliced, old, Bytes(page_bytes), copy_of_stored(2)}) {
    std::ranges::copy(lie, stored(1).begin());
    expect_refused(1);
    EXPECT_EQ(read(0, page_bytes), Bytes(page_bytes, 1));
  }
  std::ranges::copy(latest, stored(1).begin());
  EXPECT_EQ(read(page_bytes, 4), (Bytes{1, 1, 9, 1}));
}

TEST_P(Sealed, ALongReadStopsAtABadPageWithOnlyVerifiedBytes) {
  write(0, Bytes(chunk_bytes, 1));
  stored(100)[0] ^= 1;
  Bytes bytes(chunk_bytes, 0xee);
  EXPECT_THAT(refusal(farseal_remote_read(remote.get(), block, 0, bytes.data(), bytes.size())),
              HasSubstr("offset 409600"));
  const auto rest = std::ranges::find(bytes, 0xee);
  EXPECT_LE(rest - bytes.begin(), 100 * page_bytes);
  EXPECT_EQ(std::count(bytes.begin(), rest, 1) + std::count(rest, bytes.end(), 0xee), chunk_bytes);
}

TEST_P(Sealed, APartialWriteDoesNotSealALieButAWholeOneReplacesIt) {
  write(0, Bytes(chunk_bytes, 1));  // after which the first page is no longer local
  stored(0)[100] ^= 1;
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_THAT(refusal(try_write(0, {2})), HasSubstr("integrity"));
  expect_refused(0);
  write(0, Bytes(page_bytes, 3));
  EXPECT_EQ(read(0, page_bytes), Bytes(page_bytes, 3));
}

TEST_P(Sealed, AFreedBlocksPagesAreNotThoseOfTheNextInItsChunk) {
  write(0, Bytes(2 * page_bytes, 1));
  const std::array freed{copy_of_stored(0), copy_of_stored(1)};
  ASSERT_EQ(farseal_remote_free(remote.get(), block), 0);
  block = allocate(chunk_bytes);
  write(0, Bytes(page_bytes, 1));
  for (const u64 page : {0, 1}) std::ranges::copy(freed[page], stored(page).begin());
  expect_refused(0);
  EXPECT_EQ(read(page_bytes, page_bytes), Bytes(page_bytes));
}

TEST_P(Sealed, WhatWasNeverWrittenIsZerosWhateverTheNodeHolds) {
  write(0, {1});
  for (const u64 page : {1, 2}) std::ranges::fill(stored(page), 0x55);
  write(page_bytes + 1, {2});
  Bytes expected(3 * page_bytes);
  expected[0] = 1;
  expected[page_bytes + 1] = 2;
  EXPECT_EQ(read(0, expected.size()), expected);
}

// A key is at the start of a private mapping that is neither dumped nor inherited.
std::vector<secure::Cipher> ciphers_of_guarded_keys() {
  std::vector<secure::Cipher> ciphers;
  std::ifstream maps("/proc/self/smaps");
  uintptr_t start = 0;
  for (std::string line; std::getline(maps, line);) {
    const auto has = [&](const char* word) { return line.find(word) != std::string::npos; };
    if (line.find('-') < line.find(' ')) start = std::stoull(line, nullptr, 16);
    if (start == 0 || !has("VmFlags:") || !has(" rd") || !has(" dd") || !has(" dc") || has(" sh")) continue;
    const auto* key = reinterpret_cast<const secure::PageKey*>(start);
    if (key->loaded()) ciphers.push_back(key->cipher());
  }
  return ciphers;
}

TEST_P(Sealed, TheKeyIsOfTheNamedCipherAndIsKeptFromDumpsAndChildrenUntilItGoes) {
  const char* cipher = GetParam().cipher != nullptr ? GetParam().cipher : "xts-crc64";
  EXPECT_THAT(ciphers_of_guarded_keys(),
              testing::ElementsAre(parse_name<secure::Cipher>(secure::cipher_names, cipher)));
  remote.reset();
  EXPECT_THAT(ciphers_of_guarded_keys(), testing::IsEmpty());
}

TEST(BlockSealer, ANewKeyRepeatsNoCiphertextAndTheOldOnesStillOpenTheirPages) {
  for (const secure::Cipher cipher : {secure::Cipher::xts_crc64, secure::Cipher::aes_gcm}) {
    fabric::BlockSealer sealer({secure::require_cpu_engine(), cipher, 3});
    const Bytes page(page_bytes, 1);
    std::map<Bytes, fabric::PageSeal> seals;
    for (int count = 0; count < 10; ++count) {
      Bytes sealed(secure::sealed_bytes);
      const fabric::PageSeal seal = sealer.seal(page.data(), sealed.data());
      EXPECT_TRUE(seals.emplace(sealed, seal).second);
    }
    for (const auto& [ciphertext, own] : seals) {
      for (u64 version = 1; version <= 10; ++version) {
        Bytes sealed = ciphertext;
        Bytes opened(page_bytes);
        EXPECT_EQ(sealer.open({version, own.trailer}, sealed.data(), opened.data()), version == own.version);
        EXPECT_EQ(opened == page, version == own.version);
      }
    }
  }
}

}  // namespace
}  // namespace farseal::test
