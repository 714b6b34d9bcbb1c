// Searches this process's own memory for round keys and hash keys that an engine left behind.
#include <sys/mman.h>
#include <sys/random.h>

#include <fstream>
#include <thread>

#include "tests/native/engines/each_engine.h"

namespace farseal::secure {
namespace {

struct Mapping {
  uintptr_t start = 0;
  uintptr_t end = 0;
  std::string flags;

  bool has(const std::string& flag) const { return flags.find(" " + flag + " ") != std::string::npos; }
};

std::vector<Mapping> writable_mappings() {
  std::vector<Mapping> mappings;
  std::ifstream smaps("/proc/self/smaps");
  Mapping mapping;
  for (std::string line; std::getline(smaps, line);) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx", &start, &end) == 2) mapping = {start, end, ""};
    if (!line.starts_with("VmFlags:")) continue;
    mapping.flags = line + " ";
    // A sanitizer's shadow memory is far too large to search.
    if (mapping.has("wr") && mapping.end - mapping.start < 128 * mib) mappings.push_back(mapping);
  }
  return mappings;
}

class KeyHygiene : public EachEngine {
 protected:
  struct Copies {
    int guarded = 0;  // Locked in memory and left out of core dumps.
    int exposed = 0;
  };

  // Uses a fresh key on a thread that then ends. The C library keeps its stack mapped, for reuse.
  void use_a_key() {
    ASSERT_EQ(getrandom(raw_, key_bytes(), 0), key_bytes());
    std::thread([&] {
      ASSERT_TRUE(key_.load({raw_, key_bytes()}, cipher()));
      oracle::Bytes page(page_bytes);
      oracle::Bytes sealed(sealed_bytes);
      engine->seal(key_, {}, page.data(), sealed.data());
      EXPECT_TRUE(engine->open(key_, {}, sealed.data(), page.data()));
    }).join();
    wipe(raw_, sizeof raw_);
  }

  Copies find_copies() const {
    Copies copies;
    const auto own = reinterpret_cast<uintptr_t>(&key_);
    for (const Mapping& mapping : writable_mappings()) {
      for (uintptr_t at = mapping.start; at < mapping.end; at += sizeof(u64)) {
        if (at - own < sizeof key_ || !starts_a_secret(at)) continue;
        ++(mapping.has("lo") && mapping.has("dd") ? copies.guarded : copies.exposed);
      }
    }
    return copies;
  }

  bool has_schedule() const { return key_.schedule().rounds != 0; }

 private:
  // Compares by halves, so that the search itself never holds, or spills, what it looks for.
  [[gnu::no_sanitize_address]] bool starts_a_secret(uintptr_t address) const {
    const auto* words = reinterpret_cast<const volatile u32*>(address);
    if (words[0] == 0) return false;
    const KeySchedule& schedule = key_.schedule();
    for (const RoundKey* keys : {schedule.encrypt, schedule.decrypt, schedule.tweak}) {
      for (size_t round = 0; round <= schedule.rounds; ++round) {
        if (words[0] == keys[round].words[0] && words[1] == keys[round].words[1]) return true;
      }
    }
    for (const RoundKey& power : schedule.hash_powers) {
      if (words[0] == power.words[0] && words[1] == power.words[1]) return true;
    }
    return false;
  }

  u8 raw_[xts256_key_bytes]{};
  PageKey key_;
};
INSTANTIATE_TEST_SUITE_P(, KeyHygiene, EachEngine::all(), EachEngine::label);

bool can_lock_memory() {
  static u8 probe[512 * kib];
  return mlock(probe, sizeof probe) == 0 && munlock(probe, sizeof probe) == 0;
}

TEST_P(KeyHygiene, CopiesOfAKeyAreGuardedAndThenForgotten) {
  if (!can_lock_memory()) GTEST_SKIP() << "the locked-memory limit is too low";
  use_a_key();
  if (!has_schedule()) GTEST_SKIP() << "this CPU has no AES-NI, so there are no round keys to look for";

  const Copies in_use = find_copies();
  EXPECT_EQ(in_use.exposed, 0);
  // Only libgcrypt keeps any, and finding those shows that the search works.
  EXPECT_EQ(in_use.guarded > 0, std::string(engine->name()) == "gcrypt");

  engine->forget_keys();
  const Copies afterwards = find_copies();
  EXPECT_EQ(afterwards.guarded + afterwards.exposed, 0);
}

}  // namespace
}  // namespace farseal::secure
