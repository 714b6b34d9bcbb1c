#include "secure_path/engines/cpu_engine.h"

#include "secure_path/engines/cpu_features.h"
#include "secure_path/engines/passes.h"

namespace farseal::secure {
namespace {

template <auto seal_pass, auto open_pass>
class FusedEngine final : public CpuEngine {
 public:
  constexpr explicit FusedEngine(const char* name) : name_(name) {}

  const char* name() const override { return name_; }
  void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) override {
    seal_pass(key.schedule(), tweak, page, sealed);
  }
  bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) override {
    return open_pass(key.schedule(), tweak, sealed, page);
  }

 private:
  const char* name_;
};

constinit FusedEngine<aesni_seal, aesni_open> aesni{"aesni"};
constinit FusedEngine<vaes_seal, vaes_open> vaes{"vaes"};

const char* why_no_aesni(CpuFeatures cpu) {
  if (!cpu.aesni) return "this CPU has no AES-NI";
  if (!cpu.pclmulqdq) return "this CPU has no PCLMULQDQ";
  if (!cpu.sse41) return "this CPU has no SSE4.1";
  return nullptr;
}

const char* why_no_vaes(CpuFeatures cpu) {
  if (!cpu.vaes) return "this CPU has no VAES";
  if (!cpu.vpclmulqdq) return "this CPU has no VPCLMULQDQ";
  if (!cpu.avx2) return "this CPU has no AVX2";
  if (!cpu.ymm_state_saved) return "the system has not enabled AVX on this CPU";
  return why_no_aesni(cpu);
}

}  // namespace

EngineChoice offer_after_known_answer_test(CpuEngine& engine) {
  if (!passes_known_answer_test(engine)) return {nullptr, "it failed its known-answer test on this CPU"};
  return {&engine, nullptr};
}

EngineChoice aesni_engine() {
  if (const char* refusal = why_no_aesni(cpu_features())) return {nullptr, refusal};
  return offer_after_known_answer_test(aesni);
}

EngineChoice vaes_engine() {
  if (const char* refusal = why_no_vaes(cpu_features())) return {nullptr, refusal};
  return offer_after_known_answer_test(vaes);
}

}  // namespace farseal::secure
