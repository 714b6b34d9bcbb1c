// Sealing and opening pages of format 1 on the CPU, with the cipher that the key was loaded for.
#pragma once

#include "crypto/page_format.h"
#include "crypto/page_key.h"

namespace farseal::secure {

// `seal` and `open` may be called from many threads at once, and from a signal handler. The key must be
// loaded. The two buffers need no alignment and must not overlap. `page` is trusted and nobody else
// writes it during the call; `sealed` may be shared with an adversary.
class CpuEngine {
 public:
  virtual const char* name() const = 0;

  // Writes nothing to `sealed` but the final ciphertext, and never reads it. Traps unless the tweak
  // fits the cipher, since a repeated nonce gives GCM away: check tweak_fits() first.
  virtual void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) = 0;

  // Checks the CRC and the padding, or the tag, on one reading of `sealed`. A tweak that does not fit opens
  // nothing. After false, `page` may hold unverified bytes, which the program must never see.
  [[nodiscard]] virtual bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) = 0;

  // Wipes any copies of keys that the engine holds; it stays usable. It waits for calls in progress, so
  // it is not for a signal handler that may have interrupted one.
  virtual void forget_keys() {}

 protected:
  ~CpuEngine() = default;
};

// An engine that lives as long as the program, or else why not, as a clause: "this CPU has no VAES".
struct EngineChoice {
  CpuEngine* engine;
  const char* refusal;
};

// Each checks the CPU, then runs the known-answer test.
EngineChoice aesni_engine();  // under QEMU's emulation, the next one
EngineChoice emulated_aesni_engine();
EngineChoice vaes_engine();  // on AVX-512 where there is that
EngineChoice vaes256_engine();

// Seals and opens a known page under each cipher and key size, and requires a corrupt one to be rejected.
bool passes_known_answer_test(CpuEngine& engine);

// The engine if it passes that test, or else the refusal.
EngineChoice offer_after_known_answer_test(CpuEngine& engine);

}  // namespace farseal::secure
