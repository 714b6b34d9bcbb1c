// A fixture that runs a test once for each engine and kind of key.
#pragma once

#include <gtest/gtest.h>

#include "crypto/gcrypt/engine.h"
#include "tests/native/engines/oracle.h"

namespace farseal::secure {

struct NamedEngine {
  const char* name;
  EngineChoice (*choose)();
};
inline constexpr NamedEngine all_engines[] = {{"aesni", aesni_engine},
                                              {"emulated_aesni", emulated_aesni_engine},
                                              {"vaes", vaes_engine},
                                              {"vaes256", vaes256_engine},
                                              {"gcrypt", gcrypt_engine}};

struct KeyKind {
  const char* name;
  Cipher cipher;
  size_t bytes;
};
inline constexpr KeyKind xts128{"xts128", Cipher::xts_crc64, xts128_key_bytes};
inline constexpr KeyKind xts256{"xts256", Cipher::xts_crc64, xts256_key_bytes};
inline constexpr KeyKind gcm128{"gcm128", Cipher::aes_gcm, gcm128_key_bytes};
inline constexpr KeyKind gcm256{"gcm256", Cipher::aes_gcm, gcm256_key_bytes};

class EachEngine : public testing::TestWithParam<std::tuple<NamedEngine, KeyKind>> {
 public:
  static auto with(const std::vector<KeyKind>& kinds) {
    return testing::Combine(testing::ValuesIn(all_engines), testing::ValuesIn(kinds));
  }
  static auto all() { return with({xts128, xts256, gcm128, gcm256}); }
  static std::string label(const testing::TestParamInfo<ParamType>& info) {
    const auto& [named, its_kind] = info.param;
    return std::string(named.name) + "_" + its_kind.name;
  }

 protected:
  void SetUp() override {
    const EngineChoice choice = std::get<NamedEngine>(GetParam()).choose();
    if (choice.engine == nullptr) {
      // Only a lack in the CPU is an excuse: a wrong engine refuses itself too.
      ASSERT_EQ(std::string(choice.refusal).find("known-answer"), std::string::npos) << choice.refusal;
      GTEST_SKIP() << choice.refusal;
    }
    engine = choice.engine;
  }

  static KeyKind kind() { return std::get<KeyKind>(GetParam()); }
  static Cipher cipher() { return kind().cipher; }
  static size_t key_bytes() { return kind().bytes; }

  CpuEngine* engine = nullptr;
};

}  // namespace farseal::secure
