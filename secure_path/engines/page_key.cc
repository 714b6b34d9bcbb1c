#include "secure_path/engines/page_key.h"

#include "secure_path/engines/cpu_features.h"
#include "secure_path/engines/passes.h"

namespace farseal::secure {
namespace {

// Takes the same time wherever they differ.
bool halves_differ(std::span<const u8> raw) {
  const size_t half = raw.size() / 2;
  u8 difference = 0;
  for (size_t i = 0; i < half; ++i) difference |= raw[i] ^ raw[half + i];
  return difference != 0;
}

}  // namespace

bool PageKey::load(std::span<const u8> raw) {
  wipe();
  if (raw.size() != xts128_key_bytes && raw.size() != xts256_key_bytes) return false;
  if (!halves_differ(raw)) return false;

  __builtin_memcpy(raw_, raw.data(), raw.size());
  raw_bytes_ = raw.size();
  const CpuFeatures cpu = cpu_features();
  if (cpu.aesni && cpu.sse41) aesni_expand_key(raw_, raw_bytes_, schedule_);
  return true;
}

void PageKey::wipe() { farseal::wipe(this, sizeof *this); }

}  // namespace farseal::secure
