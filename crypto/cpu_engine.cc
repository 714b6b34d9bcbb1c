#include "crypto/cpu_engine.h"

#include "crypto/cpu_features.h"
#include "crypto/passes.h"

namespace farseal::secure {
namespace {

template <auto xts_seal, auto xts_open, auto gcm_seal, auto gcm_open>
class FusedEngine final : public CpuEngine {
 public:
  constexpr explicit FusedEngine(const char* name) : name_(name) {}

  const char* name() const override { return name_; }
  void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) override {
    if (key.cipher() == Cipher::xts_crc64) return xts_seal(key.schedule(), tweak, page, sealed);
    if (!tweak_fits(Cipher::aes_gcm, tweak)) __builtin_trap();
    gcm_seal(key.schedule(), tweak, page, sealed);
  }
  bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) override {
    if (key.cipher() == Cipher::xts_crc64) return xts_open(key.schedule(), tweak, sealed, page);
    return tweak_fits(Cipher::aes_gcm, tweak) && gcm_open(key.schedule(), tweak, sealed, page);
  }

 private:
  const char* name_;
};

constinit FusedEngine<aesni_xts_seal, aesni_xts_open, aesni_gcm_seal, aesni_gcm_open> aesni{"aesni"};
constinit FusedEngine<emulated_xts_seal, emulated_xts_open, aesni_gcm_seal, aesni_gcm_open> emulated{"aesni"};
constinit FusedEngine<vaes_xts_seal, vaes_xts_open, vaes_gcm_seal, vaes_gcm_open> vaes{"vaes"};
constinit FusedEngine<vaes512_xts_seal, vaes512_xts_open, vaes_gcm_seal, vaes_gcm_open> vaes512{"vaes"};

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
  return cpu_features().emulated ? emulated_aesni_engine() : offer_after_known_answer_test(aesni);
}

EngineChoice emulated_aesni_engine() {
  if (const char* refusal = why_no_aesni(cpu_features())) return {nullptr, refusal};
  return offer_after_known_answer_test(emulated);
}

EngineChoice vaes_engine() {
  const CpuFeatures cpu = cpu_features();
  return cpu.avx512 && why_no_vaes(cpu) == nullptr ? offer_after_known_answer_test(vaes512)
                                                   : vaes256_engine();
}

EngineChoice vaes256_engine() {
  if (const char* refusal = why_no_vaes(cpu_features())) return {nullptr, refusal};
  return offer_after_known_answer_test(vaes);
}

}  // namespace farseal::secure
