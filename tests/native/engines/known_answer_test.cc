#include "crypto/known_answer.h"

#include "tests/native/engines/each_engine.h"

namespace farseal::secure {
namespace {

using oracle::Bytes;

// Of OpenSSL's ciphertexts for the known key and page at versions 0 and 1.
constexpr const char* xts_sha256_by_version[] = {
    "0218e5f6ac3fcdf28a47bb113a44fb76c15e4bf71ec25f82e91ba2fbf268c3cf",
    "d4009a2cb6e60894d5eb940362cfd94751fe547742e0d71666d481800799467c",
};
constexpr const char* gcm_sha256_by_version[] = {
    "fb8cddcad65bb975c5f356fdf587e1d24994ed9c3450616fbb9ab659feb4bcc3",
    "4e182d7296163f86bf001318504865103f387770d06bf5c2a8b05968a2809e84",
};

const char* known_sha256(Cipher cipher, u64 version) {
  return cipher == Cipher::aes_gcm ? gcm_sha256_by_version[version] : xts_sha256_by_version[version];
}

class KnownPage : public EachEngine {};
INSTANTIATE_TEST_SUITE_P(, KnownPage, EachEngine::with({xts128, gcm128}), EachEngine::label);

TEST_P(KnownPage, SealsToOpenSslsBytes) {
  PageKey key;
  ASSERT_TRUE(key.load(oracle::counting_bytes(key_bytes()), cipher()));
  for (const u64 version : {0, 1}) {
    Bytes sealed(sealed_bytes);
    engine->seal(key, {0x1000, version}, oracle::counting_bytes(page_bytes).data(), sealed.data());
    EXPECT_EQ(oracle::sha256_hex(sealed), known_sha256(cipher(), version));
  }
}

TEST(KnownAnswer, IsThatPageAndDependsOnEveryByte) {
  u8 key[xts128_key_bytes];
  Bytes page(page_bytes);
  known_key(key);
  known_page(page.data());
  for (const Cipher cipher : {Cipher::xts_crc64, Cipher::aes_gcm}) {
    SCOPED_TRACE(name_of(cipher));
    Bytes sealed = oracle::seal(cipher, {key, key + default_key_bytes(cipher)}, known_tweak(), page);
    ASSERT_EQ(oracle::sha256_hex(sealed), known_sha256(cipher, 1));
    EXPECT_TRUE(is_known_sealed_page(sealed.data(), cipher));
    EXPECT_EQ(is_known_sealed_page(sealed.data()), cipher == Cipher::xts_crc64);
    for (u8& byte : sealed) {
      byte ^= 0x10;
      ASSERT_FALSE(is_known_sealed_page(sealed.data(), cipher)) << "byte " << &byte - sealed.data();
      byte ^= 0x10;
    }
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
  // It is sound with the other cipher.
  DefectiveEngine(Defect defect, Cipher cipher) : defect_(defect), cipher_(cipher) {}
  const char* name() const override { return "defective"; }

  void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) override {
    if (key.cipher() != cipher_) return sound_.seal(key, tweak, page, sealed);
    if (defect_ == Defect::seal_writes_nothing) return;
    sound_.seal(key, as_used(tweak), page, sealed);
    distort(key, sealed);
  }

  bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) override {
    if (key.cipher() != cipher_) return sound_.open(key, tweak, sealed, page);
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
    const bool long_key = key.raw().size() > default_key_bytes(cipher_);
    if (defect_ == Defect::wrong_upper_lane_both_ways ||
        (defect_ == Defect::wrong_with_long_keys_both_ways && long_key)) {
      for (size_t at = aes_block_bytes; at < page_bytes; at += 2 * aes_block_bytes) sealed[at] ^= 1;
    }
  }

  Defect defect_;
  Cipher cipher_;
  CpuEngine& sound_ = *gcrypt_engine().engine;
};

TEST(KnownAnswer, RefusesEveryDefectiveEngine) {
  ASSERT_NE(gcrypt_engine().engine, nullptr);
  DefectiveEngine sound(Defect::none, Cipher::aes_gcm);
  for (const Defect defect :
       {Defect::wrong_upper_lane_both_ways, Defect::wrong_with_long_keys_both_ways,
        Defect::ignores_the_version, Defect::seal_writes_nothing, Defect::open_writes_nothing,
        Defect::open_spoils_the_last_byte, Defect::accepts_everything, Defect::rejects_everything}) {
    ASSERT_TRUE(passes_known_answer_test(sound));
    for (const Cipher cipher : {Cipher::xts_crc64, Cipher::aes_gcm}) {
      DefectiveEngine defective(defect, cipher);
      const EngineChoice choice = offer_after_known_answer_test(defective);
      EXPECT_EQ(choice.engine, nullptr) << name_of(cipher) << ", defect " << static_cast<int>(defect);
      EXPECT_STREQ(choice.refusal, "it failed its known-answer test on this CPU");
    }
  }
}

}  // namespace
}  // namespace farseal::secure
