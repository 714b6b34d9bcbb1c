// A fixture that runs a test once for each engine and key size.
#pragma once

#include <gtest/gtest.h>

#include "secure_path/engines/gcrypt_engine.h"
#include "tests/native/engines/oracle.h"

namespace farseal::secure {

struct NamedEngine {
  const char* name;
  EngineChoice (*choose)();
};
inline constexpr NamedEngine all_engines[] = {
    {"aesni", aesni_engine}, {"vaes", vaes_engine}, {"gcrypt", gcrypt_engine}};

class EachEngine : public testing::TestWithParam<std::tuple<NamedEngine, size_t>> {
 public:
  static auto all() {
    return testing::Combine(testing::ValuesIn(all_engines),
                            testing::Values(xts128_key_bytes, xts256_key_bytes));
  }
  static std::string label(const testing::TestParamInfo<ParamType>& info) {
    const auto& [named, bytes] = info.param;
    return std::string(named.name) + "_xts" + std::to_string(bytes / 2 * 8);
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

  static size_t key_bytes() { return std::get<size_t>(GetParam()); }

  CpuEngine* engine = nullptr;
};

}  // namespace farseal::secure
