#include "secure_path/engines/known_answer.h"

#include "tests/native/engines/each_engine.h"

namespace farseal::secure {
namespace {

using oracle::Bytes;

// OpenSSL's ciphertexts for the known key and page at versions 0 and 1.
constexpr const char* sha256_by_version[] = {
    "0218e5f6ac3fcdf28a47bb113a44fb76c15e4bf71ec25f82e91ba2fbf268c3cf",
    "d4009a2cb6e60894d5eb940362cfd94751fe547742e0d71666d481800799467c",
};

class KnownPage : public EachEngine {};
INSTANTIATE_TEST_SUITE_P(, KnownPage,
                         testing::Combine(testing::ValuesIn(all_engines), testing::Values(xts128_key_bytes)),
                         EachEngine::label);

TEST_P(KnownPage, SealsToOpenSslsBytes) {
  PageKey key;
  ASSERT_TRUE(key.load(oracle::counting_bytes(xts128_key_bytes)));
  for (const u64 version : {0, 1}) {
    Bytes sealed(sealed_bytes);
    engine->seal(key, {0x1000, version}, oracle::counting_bytes(page_bytes).data(), sealed.data());
    EXPECT_EQ(oracle::sha256_hex(sealed), sha256_by_version[version]);
  }
}

TEST(KnownAnswer, IsThatPageAndDependsOnEveryByte) {
  u8 key[xts128_key_bytes];
  Bytes page(page_bytes);
  known_key(key);
  known_page(page.data());
  Bytes sealed = oracle::seal({std::begin(key), std::end(key)}, known_tweak(), page);
  ASSERT_EQ(oracle::sha256_hex(sealed), sha256_by_version[1]);
  EXPECT_TRUE(is_known_sealed_page(sealed.data()));
  for (u8& byte : sealed) {
    byte ^= 0x10;
    ASSERT_FALSE(is_known_sealed_page(sealed.data())) << "byte " << &byte - sealed.data();
    byte ^= 0x10;
  }
}

enum class Defect {
  none,
  wrong_upper_lane_both_ways,
  wrong_with_long_keys_both_ways,
  ignores_the_version,
  seal_writes_nothing,
  open_writes_nothing,
  open_spoils_the_last_byte,
  accepts_everything,
  rejects_everything,
};

class DefectiveEngine final : public CpuEngine {
 public:
  explicit DefectiveEngine(Defect defect) : defect_(defect) {}
  const char* name() const override { return "defective"; }

  void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) override {
    if (defect_ == Defect::seal_writes_nothing) return;
    sound_.seal(key, as_used(tweak), page, sealed);
    distort(key, sealed);
  }

  bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) override {
    Bytes restored(sealed, sealed + sealed_bytes);
    distort(key, restored.data());
    Bytes elsewhere(page_bytes);
    const bool intact = sound_.open(key, as_used(tweak), restored.data(),
                                    defect_ == Defect::open_writes_nothing ? elsewhere.data() : page);
    if (defect_ == Defect::open_spoils_the_last_byte) page[page_bytes - 1] ^= 1;
    return defect_ == Defect::accepts_everything || (intact && defect_ != Defect::rejects_everything);
  }

 private:
  Tweak as_used(Tweak tweak) const {
    return defect_ == Defect::ignores_the_version ? Tweak{tweak.page_id, 0} : tweak;
  }

  // Its own inverse, so round trips succeed. The first and last blocks are lower lanes and stay right.
  void distort(const PageKey& key, u8* sealed) const {
    const bool long_key = key.raw().size() == xts256_key_bytes;
    if (defect_ == Defect::wrong_upper_lane_both_ways ||
        (defect_ == Defect::wrong_with_long_keys_both_ways && long_key)) {
      for (size_t at = aes_block_bytes; at < page_bytes; at += 2 * aes_block_bytes) sealed[at] ^= 1;
    }
  }

  Defect defect_;
  CpuEngine& sound_ = *gcrypt_engine().engine;
};

TEST(KnownAnswer, RefusesEveryDefectiveEngine) {
  ASSERT_NE(gcrypt_engine().engine, nullptr);
  DefectiveEngine sound(Defect::none);
  for (const Defect defect :
       {Defect::wrong_upper_lane_both_ways, Defect::wrong_with_long_keys_both_ways,
        Defect::ignores_the_version, Defect::seal_writes_nothing, Defect::open_writes_nothing,
        Defect::open_spoils_the_last_byte, Defect::accepts_everything, Defect::rejects_everything}) {
    ASSERT_TRUE(passes_known_answer_test(sound));
    DefectiveEngine defective(defect);
    const EngineChoice choice = offer_after_known_answer_test(defective);
    EXPECT_EQ(choice.engine, nullptr) << "defect " << static_cast<int>(defect);
    EXPECT_STREQ(choice.refusal, "it failed its known-answer test on this CPU");
  }
}

}  // namespace
}  // namespace farseal::secure
