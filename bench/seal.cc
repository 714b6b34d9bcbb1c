// `farseal bench seal`: nanoseconds to seal and to open a page with XTS-AES-128, cached and cold, and
// with AES-128-GCM, cached.
#include <gcrypt.h>
#include <immintrin.h>
#include <isa-l/crc64.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>

#include "bench/measure.h"
#include "crypto/cpu_engine.h"
#include "crypto/cpu_features.h"
#include "crypto/gcm_nonce.h"
#include "crypto/known_answer.h"

namespace farseal::bench {
namespace {

using secure::Tweak;

// Samples are short, so that few are interrupted, and many, so that they outlast a busy neighbour.
constexpr size_t cached_repeats = 4001;
constexpr size_t cold_repeats = 1001;
constexpr size_t pages_per_sample = 128;
constexpr size_t cold_pages = 48 * kib;  // With their slots, 390 MiB.
constexpr size_t slot_bytes = round_up(secure::sealed_bytes, cache_line_bytes);

[[noreturn]] void fail(const char* what) {
  std::fprintf(stderr, "farseal: bench seal: %s\n", what);
  std::exit(1);
}

class Engine {
 public:
  explicit Engine(secure::CpuEngine& engine, const secure::PageKey& key) : engine_(engine), key_(key) {}
  void seal(Tweak tweak, u8* page, u8* sealed) const { engine_.seal(key_, tweak, page, sealed); }
  bool open(Tweak tweak, const u8* sealed, u8* page) const { return engine_.open(key_, tweak, sealed, page); }

 private:
  secure::CpuEngine& engine_;
  const secure::PageKey& key_;
};

// libgcrypt's XTS and ISA-L's CRC64, with an advantage that a pager could not give them: room for the
// trailer right after the page, so one call does it all and nothing is copied. ISA-L 2.30 lacks the
// NVMe polynomial; its other reflected ones run the same code with other constants.
class Baseline {
 public:
  Baseline(const secure::PageKey& key, bool cold) : cold_(cold) {
    if (gcry_check_version(nullptr) == nullptr ||
        gcry_cipher_open(&cipher_, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_XTS, 0) != 0 ||
        gcry_cipher_setkey(cipher_, key.raw().data(), key.raw().size()) != 0) {
      fail("libgcrypt could not set up XTS-AES");
    }
  }
  ~Baseline() { gcry_cipher_close(cipher_); }
  Baseline(const Baseline&) = delete;
  Baseline& operator=(const Baseline&) = delete;

  void seal(Tweak tweak, u8* page, u8* sealed) const {
    prefetch_if_cold(page, sealed);
    const u64 trailer[2] = {crc64_ecma_refl(0, page, page_bytes), 0};
    std::memcpy(page + page_bytes, trailer, sizeof trailer);
    gcry_cipher_setiv(cipher_, &tweak, sizeof tweak);
    gcry_cipher_encrypt(cipher_, sealed, secure::sealed_bytes, page, secure::sealed_bytes);
  }

  bool open(Tweak tweak, const u8* sealed, u8* page) const {
    prefetch_if_cold(sealed, page);
    gcry_cipher_setiv(cipher_, &tweak, sizeof tweak);
    gcry_cipher_decrypt(cipher_, page, secure::sealed_bytes, sealed, secure::sealed_bytes);
    const u64 trailer[2] = {crc64_ecma_refl(0, page, page_bytes), 0};
    return std::memcmp(page + page_bytes, trailer, sizeof trailer) == 0;
  }

 private:
  // Asking for the start of both buffers measured faster than for none, or for all of either or both.
  [[gnu::always_inline]] void prefetch_if_cold(const u8* from, const u8* to) const {
    if (!cold_) return;
    for (size_t offset = 0; offset < 512; offset += cache_line_bytes) {
      _mm_prefetch(from + offset, _MM_HINT_T0);
      _mm_prefetch(to + offset, _MM_HINT_T0);
    }
  }

  bool cold_;
  gcry_cipher_hd_t cipher_ = nullptr;
};

// libgcrypt's GCM, straight from one buffer to the other.
class GcmBaseline {
 public:
  explicit GcmBaseline(const secure::PageKey& key) {
    if (gcry_check_version(nullptr) == nullptr ||
        gcry_cipher_open(&cipher_, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_GCM, 0) != 0 ||
        gcry_cipher_setkey(cipher_, key.raw().data(), key.raw().size()) != 0) {
      fail("libgcrypt could not set up AES-GCM");
    }
  }
  ~GcmBaseline() { gcry_cipher_close(cipher_); }
  GcmBaseline(const GcmBaseline&) = delete;
  GcmBaseline& operator=(const GcmBaseline&) = delete;

  void seal(Tweak tweak, u8* page, u8* sealed) const {
    start(tweak);
    gcry_cipher_encrypt(cipher_, sealed, page_bytes, page, page_bytes);
    gcry_cipher_gettag(cipher_, sealed + page_bytes, secure::trailer_bytes);
  }

  bool open(Tweak tweak, const u8* sealed, u8* page) const {
    start(tweak);
    gcry_cipher_decrypt(cipher_, page, page_bytes, sealed, page_bytes);
    return gcry_cipher_checktag(cipher_, sealed + page_bytes, secure::trailer_bytes) == 0;
  }

 private:
  void start(Tweak tweak) const {
    const secure::GcmNonce nonce = secure::nonce_of(tweak);
    gcry_cipher_setiv(cipher_, &nonce, secure::GcmNonce::bytes);
    gcry_cipher_authenticate(cipher_, &tweak, sizeof tweak);
  }

  gcry_cipher_hd_t cipher_ = nullptr;
};

// Pages and their slots, visited in a shuffled order that no hardware prefetcher can follow.
class WorkingSet {
 public:
  explicit WorkingSet(size_t pages) : order_(pages), bytes_(2 * pages * slot_bytes) {
    void* memory =
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED) fail("not enough memory for the cold pages");
    memory_ = static_cast<u8*>(memory);
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), std::mt19937_64(1));
    for (size_t id = 0; id < pages; ++id) secure::known_page(page(id));
  }
  ~WorkingSet() { munmap(memory_, bytes_); }
  WorkingSet(const WorkingSet&) = delete;
  WorkingSet& operator=(const WorkingSet&) = delete;

  size_t size() const { return order_.size(); }
  u8* page(size_t id) const { return memory_ + id * slot_bytes; }
  u8* slot(size_t id) const { return page(size() + id); }
  size_t next_id() {
    if (++visited_ == size()) visited_ = 0;
    return order_[visited_];
  }

 private:
  std::vector<u32> order_;
  size_t visited_ = 0;
  size_t bytes_;
  u8* memory_;
};

template <class Sealer>
void add_cases(std::vector<Case>& cases, const std::string& name, const Sealer& sealer, WorkingSet& set) {
  for (size_t id = 0; id < set.size(); ++id) sealer.seal({id, 1}, set.page(id), set.slot(id));
  const auto seal_next = [&](size_t) {
    const size_t id = set.next_id();
    sealer.seal({id, 1}, set.page(id), set.slot(id));
  };
  const auto open_next = [&](size_t) {
    const size_t id = set.next_id();
    if (!sealer.open({id, 1}, set.slot(id), set.page(id))) fail("a page did not open");
  };
  cases.push_back({"seal." + name, "ns", [=] { return nanoseconds_each(pages_per_sample, seal_next); }});
  cases.push_back({"open." + name, "ns", [=] { return nanoseconds_each(pages_per_sample, open_next); }});
}

// What no VAES engine can avoid for a page: ten AES rounds and two carry-less multiplies for each
// vector, with no loads, stores, masks or sums.
#define FARSEAL_FLOOR(Vector)                                                                              \
  Vector states[8]{};                                                                                      \
  const auto operand = states[0] + 1;                                                                      \
  for (size_t done = 0; done < page_bytes; done += sizeof states) {                                        \
    _Pragma("GCC unroll 10") for (size_t round = 0; round < secure::aes128_rounds; ++round) {              \
      _Pragma("GCC unroll 8") for (auto& state : states) asm volatile("vaesenc %1, %0, %0" : "+x"(state) : \
                                                                      "x"(operand));                       \
      if (round >= std::size(states)) continue;                                                            \
      Vector product;                                                                                      \
      asm volatile("vpclmulqdq $0x00, %1, %1, %0" : "=x"(product) : "x"(operand));                         \
      asm volatile("vpclmulqdq $0x11, %1, %1, %0" : "=x"(product) : "x"(operand));                         \
    }                                                                                                      \
  }

// A template cannot have an instruction set for each width.
[[gnu::target("avx2,vaes,vpclmulqdq")]] void run_floor_256(size_t /*page*/) { FARSEAL_FLOOR(__m256i) }
[[gnu::target("avx512f,avx512bw,vaes,vpclmulqdq")]] void run_floor_512(size_t /*page*/){
    FARSEAL_FLOOR(__m512i)}

secure::CpuEngine* engine_or_note(secure::EngineChoice choice, const char* cases) {
  if (choice.engine == nullptr) std::fprintf(stderr, "farseal: leaving out %s: %s\n", cases, choice.refusal);
  return choice.engine;
}

void run() {
  u8 raw_key[secure::xts128_key_bytes];
  secure::known_key(raw_key);
  secure::PageKey key;
  secure::PageKey gcm_key;
  if (!key.load(raw_key) || !gcm_key.load({raw_key, secure::gcm128_key_bytes}, secure::Cipher::aes_gcm)) {
    fail("the key was refused");
  }

  std::vector<std::pair<std::string, Engine>> engines;
  std::vector<std::pair<std::string, Engine>> gcm_engines;
  secure::CpuEngine* vaes = engine_or_note(secure::vaes_engine(), "the vaes cases and the floor");
  for (secure::CpuEngine* engine : {vaes, engine_or_note(secure::aesni_engine(), "the aesni cases")}) {
    if (engine == nullptr) continue;
    engines.emplace_back(engine->name(), Engine(*engine, key));
    gcm_engines.emplace_back(engine->name(), Engine(*engine, gcm_key));
  }

  const GcmBaseline gcm_baseline(gcm_key);
  WorkingSet gcm_pages(1);
  std::vector<Result> results;
  for (const bool cold : {false, true}) {
    // The engines make the same bytes and can share slots. The baseline's CRC is another.
    WorkingSet ours(cold ? cold_pages : 1);
    WorkingSet theirs(ours.size());
    const Baseline baseline(key, cold);
    const std::string suffix = cold ? ".cold" : "";
    std::vector<Case> cases;
    for (const auto& [name, engine] : engines) add_cases(cases, name + suffix, engine, ours);
    add_cases(cases, "baseline" + suffix, baseline, theirs);
    if (!cold) {
      for (const auto& [name, engine] : gcm_engines) add_cases(cases, "gcm." + name, engine, gcm_pages);
      add_cases(cases, "gcm.baseline", gcm_baseline, gcm_pages);
    }
    if (!cold && vaes != nullptr) {
      cases.push_back({"floor", "ns", [] {
                         return nanoseconds_each(
                             pages_per_sample, secure::cpu_features().avx512 ? run_floor_512 : run_floor_256);
                       }});
    }
    for (const Result& result : measure(cases, cold ? cold_repeats : cached_repeats))
      results.push_back(result);
  }
  print_json(results);
}

}  // namespace
}  // namespace farseal::bench

int main() { farseal::bench::run(); }
