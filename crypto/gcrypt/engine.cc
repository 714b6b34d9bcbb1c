#include "crypto/gcrypt/engine.h"

#include <gcrypt.h>
#include <sched.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <numeric>

#include "base/posix/error.h"
#include "base/spin_lock.h"
#include "crypto/cpu_features.h"
#include "crypto/crc64.h"
#include "crypto/gcm_nonce.h"

namespace farseal::secure {
namespace {

// Best effort: a process at its locked-memory limit still gets a working engine.
void keep_out_of_swap_and_dumps(const void* secret, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(secret);
  const uintptr_t start = round_down(address, page_bytes);
  const size_t length = round_up(address + bytes, page_bytes) - start;
  madvise(reinterpret_cast<void*>(start), length, MADV_DONTDUMP);
  mlock(reinterpret_cast<void*>(start), length);
}

// A libgcrypt handle for one mode and key size. It remembers its key, to spare the next call the key
// expansion.
class Handle {
 public:
  // libgcrypt's own secure memory will not do. It is one small pool for the whole process, whose first
  // user fixes its size; it can print warnings and drop privileges; and it is still dumped.
  bool create(int algorithm, int mode) {
    if (gcry_cipher_open(&handle_, algorithm, mode, 0) != 0) return false;
    gcm_ = mode == GCRY_CIPHER_MODE_GCM;
    // The handle is opaque, so this is an assumed upper bound on its size. A test looks for keys that lie
    // beyond the bound.
    constexpr size_t most_handle_bytes = 8 * kib;
    keep_out_of_swap_and_dumps(handle_, most_handle_bytes);
    return true;
  }

  bool encrypt(std::span<const u8> key, Tweak tweak, std::span<u8> unit) {
    return prepare(key, tweak) && gcry_cipher_encrypt(handle_, unit.data(), unit.size(), nullptr, 0) == 0;
  }

  bool decrypt(std::span<const u8> key, Tweak tweak, std::span<u8> unit) {
    return prepare(key, tweak) && gcry_cipher_decrypt(handle_, unit.data(), unit.size(), nullptr, 0) == 0;
  }

  // GCM only, after `encrypt` and `decrypt`. libgcrypt compares in constant time.
  bool get_tag(u8* tag) { return gcry_cipher_gettag(handle_, tag, trailer_bytes) == 0; }
  bool has_tag(const u8* tag) { return gcry_cipher_checktag(handle_, tag, trailer_bytes) == 0; }

  // Overwrites the key with a public one: a new handle would need memory, and might not get it.
  void forget_key(std::span<u8> scratch_page) {
    if (key_bytes_ == 0) return;
    std::array<u8, xts256_key_bytes> public_key{};
    std::iota(public_key.begin(), public_key.end(), 0);
    // libgcrypt replaces its decryption schedule only when it next decrypts, and the spare copy that it
    // keeps of that only when a key is next set. From 1.11 it replaces the higher powers of GCM's hash key
    // only when a message is long enough to need them.
    decrypt({public_key.data(), key_bytes_}, {}, scratch_page);
    gcry_cipher_setkey(handle_, public_key.data(), key_bytes_);
    wipe(key_, sizeof key_);
    key_bytes_ = 0;
  }

 private:
  // Compares `key` with the remembered key in constant time.
  bool holds(std::span<const u8> key) const {
    u8 difference = 0;
    for (size_t i = 0; i < key.size(); ++i) difference |= key[i] ^ key_[i];
    return difference == 0 && key.size() == key_bytes_;
  }

  bool prepare(std::span<const u8> key, Tweak tweak) {
    if (!holds(key)) {
      const bool is_set = gcry_cipher_setkey(handle_, key.data(), key.size()) == 0;
      clear_upper_registers();
      if (!is_set) return false;
      copy_secret(key_, key.data(), key.size());
      key_bytes_ = key.size();
    }
    if (!gcm_) return gcry_cipher_setiv(handle_, &tweak, sizeof tweak) == 0;
    const GcmNonce nonce = nonce_of(tweak);
    return gcry_cipher_setiv(handle_, &nonce, GcmNonce::bytes) == 0 &&
           gcry_cipher_authenticate(handle_, &tweak, sizeof tweak) == 0;
  }

  gcry_cipher_hd_t handle_ = nullptr;
  bool gcm_ = false;
  u8 key_[xts256_key_bytes]{};
  size_t key_bytes_ = 0;
};

// The state for one seal() or open() call. libgcrypt works on a private copy in `unit`, because it may read
// or write a byte more than once, and the sealed page may be shared with an adversary.
struct alignas(cache_line_bytes) Workspace {
  u8 unit[sealed_bytes]{};
  SpinLock lock;
  Handle xts128;
  Handle xts256;
  Handle gcm128;
  Handle gcm256;

  bool create_handles() {
    return xts128.create(GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_XTS) &&
           xts256.create(GCRY_CIPHER_AES256, GCRY_CIPHER_MODE_XTS) &&
           gcm128.create(GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_GCM) &&
           gcm256.create(GCRY_CIPHER_AES256, GCRY_CIPHER_MODE_GCM);
  }

  Handle& handle_for(const PageKey& key) {
    if (key.cipher() == Cipher::aes_gcm) return key.raw().size() == gcm128_key_bytes ? gcm128 : gcm256;
    return key.raw().size() == xts128_key_bytes ? xts128 : xts256;
  }
};

using Trailer = std::array<u64, 2>;
static_assert(sizeof(Trailer) == trailer_bytes);

Trailer trailer_for(const u8* page) { return {page_crc64(page), 0}; }

bool seal_in_place(Handle& handle, const PageKey& key, Tweak tweak, std::span<u8> unit) {
  if (key.cipher() == Cipher::aes_gcm) {
    return handle.encrypt(key.raw(), tweak, unit.first(page_bytes)) && handle.get_tag(&unit[page_bytes]);
  }
  std::memcpy(&unit[page_bytes], trailer_for(unit.data()).data(), trailer_bytes);
  return handle.encrypt(key.raw(), tweak, unit);
}

bool open_in_place(Handle& handle, const PageKey& key, Tweak tweak, std::span<u8> unit) {
  if (key.cipher() == Cipher::aes_gcm) {
    return handle.decrypt(key.raw(), tweak, unit.first(page_bytes)) && handle.has_tag(&unit[page_bytes]);
  }
  if (!handle.decrypt(key.raw(), tweak, unit)) return false;
  Trailer found{};
  std::memcpy(found.data(), &unit[page_bytes], trailer_bytes);
  const Trailer expected = trailer_for(unit.data());
  return ((found[0] ^ expected[0]) | (found[1] ^ expected[1])) == 0;
}

class GcryptEngine final : public CpuEngine {
 public:
  // Returns the reason that the engine cannot run, or null if it can.
  const char* start() {
    if (gcry_check_version("1.8.0") == nullptr) return "this libgcrypt is older than 1.8 and has no XTS";
    keep_out_of_swap_and_dumps(workspaces_, sizeof workspaces_);
    for (Workspace& workspace : workspaces_) {
      if (!workspace.create_handles()) return "libgcrypt could not set up XTS-AES and AES-GCM";
    }
    // In FIPS mode libgcrypt will not encrypt under a caller's nonce, and the known-answer test would trap.
    const std::array<u8, gcm128_key_bytes> public_key{};
    std::array<u8, aes_block_bytes> block{};
    if (!workspaces_[0].gcm128.encrypt(public_key, {}, block)) {
      return "libgcrypt refuses to encrypt with AES-GCM, as it does in FIPS mode";
    }
    return nullptr;
  }

  const char* name() const override { return "gcrypt"; }

  void seal(const PageKey& key, Tweak tweak, const u8* page, u8* sealed) override {
    if (!tweak_fits(key.cipher(), tweak)) __builtin_trap();
    in_free_workspace(key, [&](Handle& handle, std::span<u8> unit) {
      std::memcpy(unit.data(), page, page_bytes);
      // Only a libgcrypt in its FIPS error state refuses. Going on would send out plaintext.
      if (!seal_in_place(handle, key, tweak, unit)) __builtin_trap();
      std::memcpy(sealed, unit.data(), sealed_bytes);
      return true;
    });
  }

  bool open(const PageKey& key, Tweak tweak, const u8* sealed, u8* page) override {
    if (!tweak_fits(key.cipher(), tweak)) return false;
    return in_free_workspace(key, [&](Handle& handle, std::span<u8> unit) {
      std::memcpy(unit.data(), sealed, sealed_bytes);
      if (!open_in_place(handle, key, tweak, unit)) return false;
      std::memcpy(page, unit.data(), page_bytes);
      return true;
    });
  }

  void forget_keys() override {
    for (Workspace& workspace : workspaces_) {
      const Locked locked(workspace.lock);
      for (Handle* handle : {&workspace.xts128, &workspace.xts256, &workspace.gcm128, &workspace.gcm256})
        handle->forget_key({workspace.unit, page_bytes});
      wipe(workspace.unit, sizeof workspace.unit);
    }
  }

 private:
  // Never waits for one workspace in particular: a signal handler may have interrupted its holder.
  template <class Work>
  bool in_free_workspace(const PageKey& key, Work work) {
    if (!key.loaded()) __builtin_trap();
    for (;; sched_yield()) {
      for (Workspace& workspace : workspaces_) {
        if (const TryLocked locked{workspace.lock}) return work(workspace.handle_for(key), workspace.unit);
      }
    }
  }

  static constexpr size_t most_concurrent_calls = 16;
  Workspace workspaces_[most_concurrent_calls];
};

}  // namespace

EngineChoice gcrypt_engine() {
  static GcryptEngine engine;
  static const char* const refusal = engine.start();
  if (refusal != nullptr) return {nullptr, refusal};
  return offer_after_known_answer_test(engine);
}

EngineChoice fastest_cpu_engine() {
  for (const auto choose : {vaes_engine, aesni_engine}) {
    if (const EngineChoice choice = choose(); choice.engine != nullptr) return choice;
  }
  return gcrypt_engine();
}

CpuEngine& require_cpu_engine() {
  const EngineChoice choice = fastest_cpu_engine();
  if (choice.engine == nullptr) posix::fail("no cipher works here: ", choice.refusal);
  return *choice.engine;
}

}  // namespace farseal::secure
