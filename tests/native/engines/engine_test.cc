#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/native/engines/each_engine.h"

namespace farseal::secure {
namespace {

using oracle::Bytes;
using oracle::seeded_bytes;

template <class Property>
void check_seeded(Property property) {
  rc::detail::TestParams params = rc::detail::configuration().testParams;  // RC_PARAMS has the seed
  params.maxSuccess = 200;
  rc::detail::TestListenerAdapter silent;
  const std::unordered_map<std::string, rc::detail::Reproduce> nothing_to_reproduce;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata{}, params, silent, nothing_to_reproduce);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

u64 any_word() { return *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<u64>()); }
size_t any_misalignment() { return any_word() % cache_line_bytes; }

constexpr Tweak largest_gcm_tweak{.page_id = 0xFF'FFFF'FFFF, .version = 0xFF'FFFF'FFFF'FFFF};

Tweak any_tweak(Cipher cipher) {
  const Tweak any{any_word(), any_word()};
  if (cipher == Cipher::xts_crc64) return any;
  return {any.page_id & largest_gcm_tweak.page_id, any.version & largest_gcm_tweak.version};
}

// A page, its key and what the oracle seals it to.
struct Sample {
  Sample(KeyKind kind, u64 seed, Tweak its_tweak)
      : raw_key(seeded_bytes(kind.bytes, ~seed)),
        tweak(its_tweak),
        page(seeded_bytes(page_bytes, seed)),
        sealed(oracle::seal(kind.cipher, raw_key, tweak, page)) {
    EXPECT_TRUE(key.load(raw_key, kind.cipher));
  }

  // Allocates nothing, so that a signal handler can call it.
  bool survives(CpuEngine& engine) const {
    u8 made[sealed_bytes];
    u8 opened[page_bytes];
    engine.seal(key, tweak, page.data(), made);
    return std::memcmp(made, sealed.data(), sealed_bytes) == 0 && engine.open(key, tweak, made, opened) &&
           std::memcmp(opened, page.data(), page_bytes) == 0;
  }

  Bytes raw_key;
  Tweak tweak;
  Bytes page;
  Bytes sealed;
  PageKey key;
};

class Engine : public EachEngine {
 protected:
  bool opens(const Bytes& sealed, Tweak tweak) const {
    Bytes page(page_bytes);
    return engine->open(sample.key, tweak, sealed.data(), page.data());
  }

  const Sample sample{kind(), 1, {.page_id = 7, .version = 9}};
};
INSTANTIATE_TEST_SUITE_P(, Engine, EachEngine::all(), EachEngine::label);

class XtsEngine : public Engine {};
INSTANTIATE_TEST_SUITE_P(, XtsEngine, EachEngine::with({xts128, xts256}), EachEngine::label);

class GcmEngine : public Engine {};
INSTANTIATE_TEST_SUITE_P(, GcmEngine, EachEngine::with({gcm128, gcm256}), EachEngine::label);

// 32 bytes make a key for either cipher.
class EngineWithAmbiguousKey : public Engine {};
INSTANTIATE_TEST_SUITE_P(, EngineWithAmbiguousKey, EachEngine::with({xts128, gcm256}), EachEngine::label);

Bytes with_margins(const Bytes& bytes, size_t before) {
  Bytes padded(before + bytes.size() + cache_line_bytes, 0xA5);
  std::copy(bytes.begin(), bytes.end(), &padded[before]);
  return padded;
}

TEST_P(Engine, HasItsName) {
  const std::string name = std::get<NamedEngine>(GetParam()).name;
  EXPECT_EQ(engine->name(), name == "vaes256" ? "vaes" : name == "emulated_aesni" ? "aesni" : name);
}

TEST_P(Engine, AgreesWithTheOracleAtAnyAlignment) {
  check_seeded([&] {
    const Sample drawn(kind(), any_word(), any_tweak(cipher()));
    const size_t page_at = any_misalignment();
    const size_t sealed_at = any_misalignment();
    const Bytes page = with_margins(drawn.page, page_at);

    Bytes sealed = with_margins(Bytes(sealed_bytes), sealed_at);
    engine->seal(drawn.key, drawn.tweak, &page[page_at], &sealed[sealed_at]);
    RC_ASSERT(static_cast<bool>(sealed == with_margins(drawn.sealed, sealed_at)));

    Bytes opened = with_margins(Bytes(page_bytes), page_at);
    RC_ASSERT(engine->open(drawn.key, drawn.tweak, &sealed[sealed_at], &opened[page_at]));
    RC_ASSERT(static_cast<bool>(opened == page));
  });
}

TEST_P(Engine, OpensEveryEnginesPages) {
  for (const NamedEngine& named : all_engines) {
    CpuEngine* other = named.choose().engine;
    if (other == nullptr) continue;
    Bytes sealed(sealed_bytes);
    Bytes opened(page_bytes);
    other->seal(sample.key, sample.tweak, sample.page.data(), sealed.data());
    EXPECT_TRUE(engine->open(sample.key, sample.tweak, sealed.data(), opened.data())) << named.name;
    EXPECT_EQ(opened, sample.page) << named.name;
  }
}

TEST_P(Engine, RejectsAFlippedBitInEveryByte) {
  ASSERT_TRUE(opens(sample.sealed, sample.tweak));
  for (size_t byte = 0; byte < sealed_bytes; ++byte) {
    Bytes altered = sample.sealed;
    altered[byte] ^= 1 << (byte + byte / aes_block_bytes) % 8;
    ASSERT_FALSE(opens(altered, sample.tweak)) << "byte " << byte;
  }
}

TEST_P(Engine, RejectsAnotherPageIdOrVersion) {
  const auto [id, version] = sample.tweak;
  for (u64 bit = 1; bit != 0; bit <<= 1) {
    EXPECT_FALSE(opens(sample.sealed, {id ^ bit, version})) << bit;
    EXPECT_FALSE(opens(sample.sealed, {id, version ^ bit})) << bit;
  }
  EXPECT_FALSE(opens(sample.sealed, {version, id}));
}

TEST_P(Engine, RejectsAKeyThatDiffersInAnyByte) {
  for (size_t byte = 0; byte < key_bytes(); ++byte) {
    ASSERT_TRUE(opens(sample.sealed, sample.tweak));
    Bytes raw = sample.raw_key;
    raw[byte] ^= 1;
    PageKey other;
    ASSERT_TRUE(other.load(raw, cipher()));
    Bytes page(page_bytes);
    EXPECT_FALSE(engine->open(other, sample.tweak, sample.sealed.data(), page.data())) << "byte " << byte;
  }
}

TEST_P(Engine, RejectsEverySpliceOfTwoVersionsOfTheSameContent) {
  const Tweak older{sample.tweak.page_id, sample.tweak.version - 1};
  const Bytes old_sealed = oracle::seal(cipher(), sample.raw_key, older, sample.page);
  for (size_t cut = aes_block_bytes; cut < sealed_bytes; cut += aes_block_bytes) {
    Bytes spliced = sample.sealed;
    std::copy_n(old_sealed.begin(), cut, spliced.begin());
    ASSERT_FALSE(opens(spliced, sample.tweak) || opens(spliced, older)) << "cut at " << cut;
  }
}

TEST_P(Engine, RejectsAZeroedSlot) { EXPECT_FALSE(opens(Bytes(sealed_bytes), sample.tweak)); }

TEST_P(XtsEngine, RejectsACorrectCrcWithPaddingThatIsNotZero) {
  for (u64 padding = 1; padding != 0; padding <<= 1) {
    EXPECT_FALSE(opens(oracle::seal_xts(sample.raw_key, sample.tweak, sample.page, padding), sample.tweak))
        << padding;
  }
}

TEST_P(EngineWithAmbiguousKey, RejectsTheOtherCiphersPage) {
  const Cipher other = cipher() == Cipher::aes_gcm ? Cipher::xts_crc64 : Cipher::aes_gcm;
  ASSERT_TRUE(opens(sample.sealed, sample.tweak));
  EXPECT_FALSE(opens(oracle::seal(other, sample.raw_key, sample.tweak, sample.page), sample.tweak));
}

TEST_P(GcmEngine, TakesTweaksUpToTheNoncesLimits) {
  for (const Tweak tweak : {Tweak{}, largest_gcm_tweak})
    EXPECT_TRUE(Sample(kind(), 2, tweak).survives(*engine));
}

TEST_P(GcmEngine, RefusesTweaksBeyondTheNoncesLimits) {
  for (const Tweak tweak :
       {Tweak{largest_gcm_tweak.page_id + 1, 1}, Tweak{0, largest_gcm_tweak.version + 1}}) {
    // Sealed as an engine with no limit would: an id's extra bit lands on a version bit that is already set.
    Bytes sealed = oracle::seal_gcm(sample.raw_key, tweak, sample.page);
    EXPECT_FALSE(opens(sealed, tweak));
    EXPECT_EXIT(engine->seal(sample.key, tweak, sample.page.data(), sealed.data()),
                testing::KilledBySignal(SIGILL), "");
  }
}

TEST_P(Engine, TouchesNothingAroundAPage) {
  void* mapping = mmap(nullptr, 3 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(mapping, MAP_FAILED);
  u8* page = static_cast<u8*>(mapping) + page_bytes;
  ASSERT_EQ(mprotect(page, page_bytes, PROT_READ | PROT_WRITE), 0);
  EXPECT_TRUE(engine->open(sample.key, sample.tweak, sample.sealed.data(), page));

  ASSERT_EQ(mprotect(page, page_bytes, PROT_READ), 0);
  Bytes sealed(sealed_bytes);
  engine->seal(sample.key, sample.tweak, page, sealed.data());
  EXPECT_EQ(sealed, sample.sealed);
  munmap(mapping, 3 * page_bytes);
}

TEST_P(Engine, StopsRatherThanSealUnderAWipedKey) {
  PageKey key;
  ASSERT_TRUE(key.load(sample.raw_key, cipher()));
  key.wipe();
  Bytes sealed(sealed_bytes);
  EXPECT_EXIT(engine->seal(key, sample.tweak, sample.page.data(), sealed.data()),
              testing::KilledBySignal(SIGILL), "");
}

TEST_P(Engine, IsSharedByThreadsWithKeysOfTheirOwn) {
  constexpr u64 thread_count = 24;  // More than the libgcrypt engine has workspaces.
  std::atomic<int> failures = 0;
  std::vector<std::thread> threads;
  threads.reserve(thread_count);
  for (u64 seed = 0; seed < thread_count; ++seed) {
    threads.emplace_back([&, seed] {
      const Sample own(kind(), seed, {seed, 1});
      for (int round = 1; round <= 2000; ++round) {
        if (!own.survives(*engine)) ++failures;
        if (seed == 0 && round % 500 == 0) engine->forget_keys();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(failures, 0);
}

TEST_P(Engine, RunsInASignalHandlerThatInterruptedIt) {
  static CpuEngine* shared_engine;
  static const Sample* handlers_sample;
  static std::atomic<int> handled;
  static std::atomic<int> failures;
  const auto other = std::make_unique<Sample>(kind(), 2, Tweak{3, 4});
  shared_engine = engine;
  handlers_sample = other.get();
  handled = failures = 0;

  const auto previous = std::signal(SIGALRM, [](int) {
    if (!handlers_sample->survives(*shared_engine)) ++failures;
    ++handled;
  });
  const itimerval every_millisecond{{0, 1000}, {0, 1000}};
  const itimerval never{};
  ASSERT_EQ(setitimer(ITIMER_REAL, &every_millisecond, nullptr), 0);
  while (handled < 50) {
    if (!sample.survives(*engine)) ++failures;
  }
  setitimer(ITIMER_REAL, &never, nullptr);
  std::signal(SIGALRM, previous);
  EXPECT_EQ(failures, 0);
}

TEST(FastestCpuEngine, PrefersVaesThenAesni) {
  CpuEngine* expected = gcrypt_engine().engine;
  for (CpuEngine* faster : {aesni_engine().engine, vaes_engine().engine}) {
    if (faster != nullptr) expected = faster;
  }
  ASSERT_NE(expected, nullptr);
  EXPECT_EQ(fastest_cpu_engine().engine, expected);
}

}  // namespace
}  // namespace farseal::secure
