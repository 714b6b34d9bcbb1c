// Sealed reads from a memory node in another process, over loopback, beside bare socket loops.
#include "bench/cores.h"
#include "bench/forked_node.h"
#include "bench/tcp/bare_sockets.h"
#include "launch/linux_options.h"
#include "linux/attachment.h"
#include "linux/process_platform.h"

namespace farseal::bench {
namespace {

constexpr size_t stream_depth = 32;
constexpr size_t single_reads = 1500;
constexpr size_t streamed_reads = 10'000;

// The library's own path with its default options, from the secure path down. Every page is checked.
class SealedClient {
 public:
  explicit SealedClient(const farseal_options& options) : attachment_(launch::options_from(options)) {
    for (u64 slot = 0; slot < tcp_slots; ++slot) {
      *reinterpret_cast<u64*>(frames_.data) = slot;
      queue_.write(transfer(slot, frames_));
      finish_one();
    }
  }

  void read(size_t count, size_t depth) {
    for (size_t started = 0, finished = 0; finished < count; ++finished) {
      for (; started < std::min(count, finished + depth); ++started)
        queue_.read(transfer(random_() % tcp_slots, frames_.at(started % depth * page_bytes)));
      finish_one();
    }
  }

 private:
  secure::PageTransfer transfer(u64 slot, DmaBuffer frame) const {
    return {frame, slot * secure::sealed_bytes, {slot, 1}, epoch_, slot};
  }

  void finish_one() {
    std::optional<secure::PageQueue::Finished> finished;
    for (u64 turns = 0; !(finished = queue_.finish_one()); ++turns) platform_.relax(turns);
    if (!finished->intact ||
        *reinterpret_cast<u64*>(finished->transfer.frame.data) != finished->transfer.cookie)
      posix::fail("a page came back wrong");
  }

  linux_host::Attachment attachment_;
  linux_host::ProcessPlatform platform_{attachment_.dma_memory(), attachment_.block().status.counters};
  dilos::PagerSettings settings_ = attachment_.pager_settings(platform_);
  secure::ControlQueue control_{platform_, attachment_.link(), settings_.timeout_ns};
  secure::KeyRing keys_{platform_, control_, settings_.route, settings_.seals_per_epoch};
  secure::Epoch epoch_ = keys_.acquire_for_sealing();
  secure::PageQueue queue_{platform_,       attachment_.link(), keys_,
                           settings_.route, stream_depth,       settings_.timeout_ns};
  DmaBuffer frames_ = platform_.allocate_dma(stream_depth * page_bytes);
  std::minstd_rand random_;
};

template <typename Read>
double ns_per_read(size_t count, Read read) {
  read(count / 10);
  return nanoseconds_each(1, [&](size_t /*once*/) { read(count); }) / static_cast<double>(count);
}

void run() {
  auto [url, bare] = with_server_on_its_own_core([] {
    std::string node = fork_memory_node(2 * tcp_slots * secure::sealed_bytes);
    return std::pair(node, std::make_shared<BareClient>());
  });
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.memnodes = url.c_str();
  SealedClient sealed(options);

  const auto sealed_ns = [&](size_t reads, size_t depth) {
    return ns_per_read(reads, [&](size_t count) { sealed.read(count, depth); });
  };
  const auto bare_ns = [&, client = bare](BareStyle style, size_t reads, size_t depth) {
    return ns_per_read(reads, [&](size_t count) { client->read(style, count, depth); });
  };
  std::vector<Case> cases{
      {"read.sealed", "ns", [&] { return sealed_ns(single_reads, 1); }},
      {"stream.sealed", "pps", [&] { return 1e9 / sealed_ns(streamed_reads, stream_depth); }}};
  for (const bool spinning : {true, false}) {
    cases.push_back({"read.floor", "ns", [=] { return bare_ns({spinning, 1}, single_reads, 1); }});
    for (const size_t replies : {8, 16, 32}) {
      cases.push_back({"stream.floor", "pps", [=] {
                         return 1e9 / bare_ns({spinning, replies}, streamed_reads, stream_depth);
                       }});
    }
  }

  // Each floor is that of its best style.
  std::vector<Result> results;
  for (const Result& result : measure(cases, 31)) {
    const auto same = std::ranges::find(results, result.name, &Result::name);
    if (same == results.end()) {
      results.push_back(result);
    } else {
      same->value =
          result.unit == "ns" ? std::min(same->value, result.value) : std::max(same->value, result.value);
    }
  }
  print_json(results);
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
