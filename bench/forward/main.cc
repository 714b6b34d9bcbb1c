// What the software RNIC's forwarding adds: the same fetches straight on a link, and through a ring and the
// Forwarder to that link.
#include <random>

#include "bench/cores.h"
#include "bench/forked_node.h"
#include "bench/forward/timed_card.h"
#include "bench/measure.h"
#include "crypto/gcrypt/engine.h"
#include "crypto/known_answer.h"
#include "fabric/cluster/cluster.h"
#include "fabric/rnic/driver.h"
#include "fabric/rnic/engine.h"
#include "fabric/rnic/forwarder.h"
#include "fabric/rnic/mapped_link.h"
#include "secure_path/offload.h"

namespace farseal::bench {
namespace {

using fabric::Opcode;
using secure::sealed_bytes;

constexpr size_t slots = 4096;
constexpr size_t peak_depth = 32;
// As many as a pager with eight workers opens, since the Forwarder looks at each in every pass.
constexpr size_t open_queue_pairs = 13;

// Fetches random pages over one queue pair. The CPU opens each one, unless the link is to.
class Fetcher {
 public:
  Fetcher(fabric::Link& link, std::span<u8> local, bool offloads)
      : queue_(*link.create_queue_pair(peak_depth * secure::requests_per_offload)),
        local_(local),
        offloads_(offloads) {
    std::array<u8, secure::xts128_key_bytes> raw{};
    secure::known_key(raw);
    if (!key_.load(raw)) posix::fail("cannot load the benchmark's key");
    for (size_t index = 0; offloads && index < peak_depth; ++index) queue_.create_context();
  }

  void fill_node() {
    for (u64 slot = 0; slot < slots; ++slot) {
      engine_.seal(key_, {slot, 1}, page_.data(), local_.data());
      post(std::array{fabric::WorkRequest{
          .opcode = Opcode::write, .length = sealed_bytes, .remote = slot * sealed_bytes}});
      await();
    }
  }

  double ns_per_fetch(size_t count, size_t depth) {
    let_cores_settle();
    fetch(count / 10, depth);
    return nanoseconds_each(1, [&](size_t /*once*/) { fetch(count, depth); }) / static_cast<double>(count);
  }

 private:
  void fetch(size_t count, size_t depth) {
    for (size_t started = 0, finished = 0; finished < count; ++finished) {
      for (; started < std::min(count, finished + depth); ++started) start(started % depth);
      const u64 slot = await();
      const size_t buffer = finished % depth;
      const bool is_intact =
          offloads_ ? queue_.context_saw_intact_page(buffer)
                    : engine_.open(key_, {slot, 1}, &local_[buffer * secure::staging_bytes], page_.data());
      if (!is_intact) posix::fail("a page came back wrong");
    }
  }

  void start(size_t buffer) {
    const u64 slot = random_() % slots;
    fabric::WorkRequest read{.id = slot,
                             .length = sealed_bytes,
                             .local = buffer * secure::staging_bytes,
                             .remote = slot * sealed_bytes};
    if (!offloads_) return post({&read, 1});
    read.context = static_cast<fabric::ContextId>(buffer);
    post(secure::offload_chain(read, 0, {slot, 1}));
  }

  void post(std::span<const fabric::WorkRequest> chain) {
    if (!queue_.post(chain)) posix::fail("a queue pair overflowed");
  }

  u64 await() {
    std::optional<fabric::Completion> done;
    while (!(done = queue_.poll())) continue;
    if (done->status != fabric::Status::success) posix::fail("a transfer failed: ", describe(done->status));
    return done->id;
  }

  fabric::QueuePair& queue_;
  std::span<u8> local_;
  bool offloads_;
  secure::CpuEngine& engine_ = secure::require_cpu_engine();
  secure::PageKey key_;
  alignas(cache_line_bytes) std::array<u8, page_bytes> page_{};
  std::minstd_rand random_;
};

// Both ways to one link.
class Ways final : rnic::Waker {
 public:
  Ways(fabric::Link& link, std::span<u8> local, bool offloads)
      : straight(link, local, offloads), forwarder_(*device_, link, 0), forwarded_(driver_, local, offloads) {
    for (size_t open = 1; open < open_queue_pairs; ++open) driver_.create_queue_pair(1);
    if (!offloads) straight.fill_node();
    engine_ =
        with_server_on_its_own_core([this] { return std::make_unique<rnic::Engine>(*device_, forwarder_); });
  }

  Fetcher& forwarded() { return forwarded_; }

  Fetcher straight;

 private:
  void wake_engine() override { eventfd_write(engine_->doorbell(), 1); }

  std::unique_ptr<rnic::DeviceMemory> device_ = std::make_unique<rnic::DeviceMemory>();
  rnic::Forwarder forwarder_;
  rnic::Driver driver_{*device_, *this};
  Fetcher forwarded_;
  std::unique_ptr<rnic::Engine> engine_;
};

// The floor under any forwarding: one word to another core, and one back. A virtual machine's cores may
// move, so this is measured in turns with each link.
double round_trip_between_cores_ns() {
  constexpr u64 count = 5000;
  let_cores_settle();
  alignas(cache_line_bytes) std::atomic<u64> asked{0};
  alignas(cache_line_bytes) std::atomic<u64> answered{0};
  const auto await = [](const std::atomic<u64>& word, u64 value) {
    while (word.load(std::memory_order_acquire) != value) continue;
  };
  const std::jthread other = with_server_on_its_own_core([&] {
    return std::jthread([&] {
      for (u64 turn = 1; turn <= count + 1; ++turn) {
        await(asked, turn);
        answered.store(turn, std::memory_order_release);
      }
    });
  });
  const auto ask = [&](u64 turn) {
    asked.store(turn, std::memory_order_release);
    await(answered, turn);
  };
  ask(1);
  return nanoseconds_each(count, [&](size_t index) { ask(index + 2); });
}

// `count` is how many fetches a sample of latency has.
void compare(const std::string& name, fabric::Link& link, std::span<u8> local, bool offloads, size_t count,
             std::vector<Result>& results) {
  const auto ways = std::make_unique<Ways>(link, local, offloads);
  std::vector<Case> cases;
  for (const auto& [way, each] :
       {std::pair{".straight", &ways->straight}, {".forwarded", &ways->forwarded()}}) {
    Fetcher* fetcher = each;
    cases.push_back({name + ".idle" + way, "ns", [=] { return fetcher->ns_per_fetch(count, 1); }});
    cases.push_back(
        {name + ".peak" + way, "pps", [=] { return 1e9 / fetcher->ns_per_fetch(8 * count, peak_depth); }});
  }
  cases.push_back({name + ".core_round_trip", "ns", round_trip_between_cores_ns});
  const std::vector<Result> found = measure(cases, 31);
  const Result added{name + ".idle.added", "ns", found[2].value - found[0].value};
  results.insert(results.end(), {found[0], found[2], added, found[4], found[1], found[3]});
}

void run() {
  if (cpus_at_start().size() < 2) posix::fail("the forward benchmark needs two cores");
  // With only two cores the node shares the Forwarder's, and the tcp cases then measure Linux's scheduler.
  posix::pin_thread(pthread_self(), cpus_at_start()[cpus_at_start().size() > 2 ? 1 : 0]);
  const std::string url = fork_memory_node(4 * slots * sealed_bytes);
  const posix::Mapping local = posix::Mapping::anonymous(peak_depth * secure::staging_bytes);
  std::vector<Result> results;

  TimedCard card;
  compare("card", card, local.bytes(), true, 3000, results);

  const posix::Mapping pool = posix::Mapping::anonymous(slots * sealed_bytes);
  fabric::MappedLink mapped(local.bytes(), pool.bytes());
  compare("shm", mapped, local.bytes(), false, 3000, results);

  fabric::NodeCounters counters;
  fabric::Cluster cluster({.nodes = {url}, .transport = {local.bytes(), false, ""}}, counters);
  compare("tcp", cluster, local.bytes(), false, 300, results);
  print_json(results);
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
