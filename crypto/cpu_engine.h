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

  // Writes nothing to `sealed` but the final ciphertext, and never reads it. Traps unless the tweak fits the
  // cipher, since a repeated nonce breaks GCM's security: check tweak_fits() first.
  virtual void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) = 0;

  // Reads `sealed` only once, and checks the CRC and padding (XTS) or the tag (GCM). Returns false if that
  // check fails or the tweak does not fit the cipher. After false, `page` may hold unverified bytes, which
  // the program must never see.
  [[nodiscard]] virtual bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) = 0;

  // Wipes any copies of keys that the engine holds; the engine stays usable. This waits for seal() and open()
  // calls in progress, so a signal handler that may have interrupted such a call must not use it.
  virtual void forget_keys() {}

 protected:
  ~CpuEngine() = default;
};

// Either an engine that lives as long as the program, or null and the reason, worded as a clause: "this CPU
// has no VAES".
struct EngineChoice {
  CpuEngine* engine;
  const char* refusal;
};

// Each of these four functions checks the CPU's features, then runs the known-answer test.
EngineChoice aesni_engine();  // gives emulated_aesni_engine() under QEMU's emulation
EngineChoice emulated_aesni_engine();
EngineChoice vaes_engine();  // uses AVX-512 if the CPU has it
EngineChoice vaes256_engine();

// Seals and opens a known page under each cipher and key size, and requires a corrupt one to be rejected.
bool passes_known_answer_test(CpuEngine& engine);

// Returns the engine if it passes the known-answer test, and a refusal otherwise.
EngineChoice offer_after_known_answer_test(CpuEngine& engine);

}  // namespace farseal::secure
