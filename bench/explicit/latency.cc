#include "bench/explicit/latency.h"

#include <cstdio>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "base/posix/error.h"
#include "bench/cores.h"
#include "bench/explicit/environment.h"
#include "crypto/gcrypt/engine.h"
#include "secure_path/page_queue.h"

namespace farseal::bench {
namespace {

using secure::Crypto;

constexpr u64 slots = 16 * kib;  // sealed, and as many unencrypted: more than the caches hold
constexpr int native_rounds = 40;
constexpr int emulated_rounds = 10;  // two runs still give the 10,000 samples that a P99.9 needs
constexpr int transfers_per_turn = 500;
constexpr u64 timeout_ns = 5'000'000'000;

// A transfer that is timed through this is not timed as a whole, so its clock readings cost that figure
// nothing.
class TimedEngine final : public secure::CpuEngine {
 public:
  TimedEngine(Platform& platform, secure::CpuEngine* engine) : platform_(platform), engine_(engine) {}

  const char* name() const override { return engine_->name(); }
  void seal(const secure::PageKey& key, secure::Tweak tweak, const u8* page, u8* sealed) override {
    const u64 start = platform_.now_ns();
    engine_->seal(key, tweak, page, sealed);
    last_ns = platform_.now_ns() - start;
  }
  bool open(const secure::PageKey& key, secure::Tweak tweak, const u8* sealed, u8* page) override {
    const u64 start = platform_.now_ns();
    const bool intact = engine_->open(key, tweak, sealed, page);
    last_ns = platform_.now_ns() - start;
    return intact;
  }

  u64 last_ns = 0;

 private:
  Platform& platform_;
  secure::CpuEngine* engine_;
};

struct Samples {
  std::vector<u64> whole_ns;
  std::vector<u64> crypto_ns;
};

struct Path {
  Path(Platform& platform, fabric::Link& link, const secure::KeyRing& keys, secure::Route way)
      : route(way),
        timed_engine(platform, way.cpu),
        queue(platform, link, keys, way, 1, timeout_ns),
        timed_queue(platform, link, keys, {way.crypto, way.cpu != nullptr ? &timed_engine : nullptr}, 1,
                    timeout_ns) {}

  secure::Route route;
  TimedEngine timed_engine;
  secure::PageQueue queue;
  secure::PageQueue timed_queue;
  std::array<Samples, 2> samples;  // of reads, and of writes
};

class Pool {
 public:
  explicit Pool(const farseal_options& options) : environment_(open_environment(&options)) {
    for (const Crypto crypto : {Crypto::none, Crypto::aesni, Crypto::vaes, Crypto::gcrypt, Crypto::rnic}) {
      const auto [route, refusal] = secure::choose_route(crypto, secure::gcrypt_engine, false);
      if (refusal == nullptr) paths.emplace_back(platform_, environment_->link(), keys_, route);
    }
    for (u64 slot = 0; slot < slots; ++slot) {
      transfer(paths.front().queue, slots + slot, true);
      transfer(paths.back().queue, slot, true);
    }
  }

  void sample(Path& path, bool writing) {
    const u64 first_slot = path.route.sealed() ? 0 : slots;
    for (int count = 0; count < transfers_per_turn; ++count) {
      path.samples[writing].whole_ns.push_back(transfer(path.queue, first_slot + random_() % slots, writing));
      if (count % 4 != 0) continue;
      transfer(path.timed_queue, first_slot + random_() % slots, writing);
      path.samples[writing].crypto_ns.push_back(path.timed_engine.last_ns);
    }
  }

  int rounds() const { return environment_->is_emulated() ? emulated_rounds : native_rounds; }

  std::deque<Path> paths;

 private:
  u64 transfer(secure::PageQueue& queue, u64 slot, bool writing) {
    if (writing)
      std::fill_n(frame_.data, page_bytes, ++versions_[slot]);  // as a program would have just done
    const secure::PageTransfer page{frame_, slot * secure::sealed_bytes, {slot, versions_[slot]}, epoch_};
    const u64 start = platform_.now_ns();
    writing ? queue.write(page) : queue.read(page);
    std::optional<secure::PageQueue::Finished> finished;
    for (u64 turns = 0; !(finished = queue.finish_one()); ++turns) platform_.relax(turns);
    const u64 elapsed = platform_.now_ns() - start;
    if (!finished->intact || !std::all_of(frame_.data, frame_.data + page_bytes, [&](u8 byte) {
          return byte == static_cast<u8>(versions_[slot]);
        })) {
      posix::fail("a page came back wrong");
    }
    return elapsed;
  }

  std::unique_ptr<Environment> environment_;
  Platform& platform_ = environment_->platform();
  secure::ControlQueue control_{platform_, environment_->link(), timeout_ns};
  secure::KeyRing keys_{platform_, control_, {Crypto::rnic}, secure::default_seals_per_epoch};
  secure::Epoch epoch_ = keys_.acquire_for_sealing();
  DmaBuffer frame_ = platform_.allocate_dma(page_bytes);
  std::vector<u64> versions_ = std::vector<u64>(2 * slots);
  std::minstd_rand random_;
};

double mean(const std::vector<u64>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

void print(const char* engine, Samples& samples) {
  std::vector<u64>& whole = samples.whole_ns;
  std::sort(whole.begin(), whole.end());
  const auto thousandths = [&](size_t rank) { return whole[(whole.size() * rank + 999) / 1000 - 1]; };
  std::printf(R"("%s": {"mean_ns": %.1f, "p50_ns": %lu, "p99_ns": %lu, "p999_ns": %lu, "crypto_ns": %.1f, )"
              R"("transfer_ns": %.1f, "samples": %zu})",
              engine, mean(whole), thousandths(500), thousandths(990), thousandths(999),
              mean(samples.crypto_ns), mean(whole) - mean(samples.crypto_ns), whole.size());
}

}  // namespace

void print_latencies(farseal_options options) {
  options.crypto = "rnic";  // so that every engine's pages take the RNIC's way
  const auto pool = with_server_on_its_own_core([&] { return std::make_unique<Pool>(options); });
  for (int round = 0; round < pool->rounds(); ++round) {
    for (Path& path : pool->paths) {
      for (const bool writing : {false, true}) pool->sample(path, writing);
    }
  }
  for (const bool writing : {false, true}) {
    std::printf(writing ? R"(}, "write": {)" : R"({"read": {)");
    for (Path& path : pool->paths) {
      if (&path != &pool->paths.front()) std::printf(", ");
      print(name_of(path.route.crypto), path.samples[writing]);
    }
  }
  std::printf("}}\n");
}

}  // namespace farseal::bench
