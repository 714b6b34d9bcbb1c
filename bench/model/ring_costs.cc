#include "bench/model/ring_costs.h"

#include <memory>
#include <random>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "bench/cores.h"
#include "crypto/gcrypt/engine.h"
#include "launch/linux_options.h"
#include "linux/attachment.h"
#include "linux/process_platform.h"
#include "secure_path/key_ring.h"
#include "secure_path/offload.h"

namespace farseal::bench {
namespace {

using fabric::Opcode;

constexpr u64 link_delay_ns = 3300;
constexpr size_t full_depth = 32;
constexpr size_t staging_bytes = 2 * page_bytes;

// The mean time of a step, with its stores, less the time of reading the clock.
class Stopwatch {
 public:
  // The step returns whether it counts.
  template <typename Step>
  bool time(Step step) {
    const u64 start = fenced_ns();
    const u64 middle = fenced_ns();
    if (!step()) return false;
    total_ns_ += static_cast<double>(fenced_ns() - middle) - static_cast<double>(middle - start);
    ++count_;
    return true;
  }
  double mean_ns() const { return std::max(total_ns_ / count_, 0.0); }

 private:
  static u64 fenced_ns() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return posix::monotonic_ns();
  }

  double total_ns_ = 0;
  double count_ = 0;
};

class BareQueue {
 public:
  enum class Timed : u8 { whole, post, completion, use, flight };

  explicit BareQueue(size_t pages) : pages_(pages), attachment_(options(), frame_count() * page_bytes) {
    for (Slot& slot : slots_) slot.context = secure::require_context(platform_, queue_);
  }

  void fill_pool() {
    for (size_t page = 0; page < pages_; ++page) {
      slots_[0].page = page;
      slots_[0].frame = frames_;
      post(Opcode::write, 0, true);
      while (!queue_.poll()) continue;
    }
  }

  // Reads random pages, `depth` at a time, and gives the mean time of one part of that. With `cpu` the RNIC
  // only moves each page, and `use` is opening it. Without, `use` is reading its first word.
  double read_ns(Timed part, secure::CpuEngine* cpu, size_t depth, size_t count) {
    let_cores_settle();
    Stopwatch watch;
    const auto step = [&](Timed which, auto action) { return part == which ? watch.time(action) : action(); };
    const auto start = [&](size_t index) {
      slots_[index].page = random_() % pages_;
      slots_[index].frame = frames_.at(next_frame_++ % frame_count() * page_bytes);
      return step(Timed::post, [&] { return post(Opcode::read, index, cpu == nullptr); });
    };
    const auto finish = [&] {
      while (!step(Timed::completion, [&] { return queue_.poll().has_value(); })) continue;
      return true;
    };
    post(Opcode::read, 0, false);  // wakes the RNIC
    while (!queue_.poll()) continue;
    const double each_ns = nanoseconds_each(count + depth, [&](size_t number) {
      const size_t index = number % depth;
      if (number >= depth) {
        step(Timed::flight, finish);
        if (part != Timed::whole) step(Timed::use, [&] { return use(index, cpu); });
      }
      if (number < count) start(index);
    });
    return part == Timed::whole ? each_ns : watch.mean_ns();
  }

  // To open a page that is in the core's cache. Sealing takes as long.
  double cached_ns(secure::CpuEngine& cpu) {
    const secure::PageKey& key = keys_.key(epoch_);
    cpu.seal(key, {}, frames_.data, staging_.data);
    return nanoseconds_each(2000, [&](size_t /*i*/) {
      if (!cpu.open(key, {}, staging_.data, frames_.data)) posix::fail("a page did not open");
    });
  }

 private:
  struct Slot {
    fabric::ContextId context = fabric::no_context;
    u64 page = 0;
    DmaBuffer frame;
  };

  static launch::Options options() {
    farseal_options given = FARSEAL_OPTIONS_INIT;
    given.link_delay_ns = link_delay_ns;
    given.crypto = "rnic";
    return launch::options_from(given);
  }
  size_t frame_count() const { return pages_ / 5; }

  bool post(Opcode opcode, size_t index, bool offloaded) {
    const Slot& slot = slots_[index];
    const fabric::WorkRequest data{
        .opcode = opcode,
        .context = offloaded ? slot.context : fabric::no_context,
        .length = secure::sealed_bytes,
        .local = (offloaded ? slot.frame : staging_.at(index * staging_bytes)).address,
        .remote = slot.page * secure::sealed_bytes};
    if (!(offloaded ? queue_.post(secure::offload_chain(data, epoch_, {slot.page, 1}))
                    : queue_.post({&data, 1})))
      posix::fail("the queue pair overflowed");
    return true;
  }

  bool use(size_t index, secure::CpuEngine* cpu) {
    const Slot& slot = slots_[index];
    const u8* sealed = staging_.at(index * staging_bytes).data;
    const bool intact = cpu != nullptr ? cpu->open(keys_.key(epoch_), {slot.page, 1}, sealed, slot.frame.data)
                                       : queue_.context_saw_intact_page(slot.context);
    if (!intact || *static_cast<volatile u8*>(slot.frame.data) != 0) posix::fail("a page came back wrong");
    return true;
  }

  size_t pages_;
  linux_host::Attachment attachment_;
  linux_host::ProcessPlatform platform_{attachment_.dma_memory(), attachment_.block().status.counters};
  secure::ControlQueue control_{platform_, attachment_.link(), 5'000'000'000};
  secure::KeyRing keys_{platform_, control_, {secure::Crypto::rnic}, secure::default_seals_per_epoch};
  secure::Epoch epoch_ = keys_.acquire_for_sealing();
  fabric::QueuePair& queue_ = secure::require_queue_pair(platform_, attachment_.link(), 2 * full_depth);
  DmaBuffer frames_ = platform_.allocate_dma(frame_count() * page_bytes);
  DmaBuffer staging_ = platform_.allocate_dma(full_depth * staging_bytes);
  std::array<Slot, full_depth> slots_;
  size_t next_frame_ = 0;
  std::minstd_rand random_;
};

// Takes a request that another core has written, and gives it a reply.
double dispatch_ns() {
  constexpr size_t count = 5000;
  let_cores_settle();
  const auto rings = std::make_unique<std::array<fabric::PacketRing, 2>>();
  const auto pass_on = [&](size_t from) {
    std::array<u8, fabric::max_packet_bytes> packet;  // NOLINT: filled by pop()
    return (*rings)[from].pop(packet) && (*rings)[1 - from].push(std::span(packet).first(32));
  };
  const std::jthread client = with_server_on_its_own_core([&] {
    return std::jthread([&] {
      for (size_t sent = 0; sent < count;) sent += pass_on(1) ? 1 : 0;
    });
  });
  (void)(*rings)[1].push({});  // it is empty
  Stopwatch watch;
  for (size_t served = 0; served < count;) served += watch.time([&] { return pass_on(0); }) ? 1 : 0;
  return watch.mean_ns();
}

}  // namespace

std::vector<Case> ring_cases(size_t pages) {
  using Timed = BareQueue::Timed;
  const auto queue = with_server_on_its_own_core([&] { return std::make_shared<BareQueue>(pages); });
  queue->fill_pool();
  std::vector<Case> cases{{"dispatch", "ns", dispatch_ns}};
  const auto add = [&](const std::string& name, Timed part, secure::CpuEngine* cpu, size_t depth) {
    cases.push_back({name, "ns", [=] { return queue->read_ns(part, cpu, depth, depth == 1 ? 1000 : 5000); }});
  };
  for (secure::CpuEngine* cpu : {&secure::require_cpu_engine(), static_cast<secure::CpuEngine*>(nullptr)}) {
    const std::string kind = cpu != nullptr ? ".plain" : ".offloaded";
    add("post" + kind, Timed::post, cpu, full_depth);
    add("use" + kind, Timed::use, cpu, full_depth);
    add("rnic.gap" + kind, Timed::whole, cpu, full_depth);
    add("rnic.flight" + kind, Timed::flight, cpu, 1);
  }
  // A core that opens pages is slower than the RNIC, so each completion is there before it is polled.
  add("completion", Timed::completion, &secure::require_cpu_engine(), full_depth);
  for (const secure::Crypto crypto : {secure::Crypto::aesni, secure::Crypto::vaes, secure::Crypto::gcrypt}) {
    secure::CpuEngine* cpu = secure::choose_route(crypto, secure::gcrypt_engine, false).route.cpu;
    if (cpu == nullptr) continue;
    cases.push_back({std::string("cipher.") + name_of(crypto), "ns", [=] { return queue->cached_ns(*cpu); }});
  }
  return cases;
}

}  // namespace farseal::bench
