// The secure path and the scheduler with no trap in the way.
//
//   bench-path             the CPU against the RNIC, busy-waiting and yielding, over a 3.3 µs link
//   bench-path ablation    the RNIC without each of the paper's techniques
//   bench-path latency     one READ or WRITE at a time, by each engine
//
// On Linux the last two may go on with paging options, such as link-delay=3.3us. In the unikernel they take
// the launcher's RNICs, with its options: one for the latency, and one for each variant of the ablation.
#include <memory>
#include <random>

#include "base/posix/error.h"
#include "bench/cores.h"
#include "bench/explicit/latency.h"
#include "bench/explicit/node.h"
#include "bench/measure.h"
#include "crypto/gcrypt/engine.h"
#include "linux/stop.h"

namespace farseal::bench {
namespace {

using adios::FetchPolicy;

constexpr size_t pages = 32 * kib;
constexpr u64 papers_link_delay_ns = 3300;
constexpr size_t reads_when_idle = 1500;
constexpr size_t reads_under_load = 15'000;
constexpr size_t emulated_share = 6;  // an emulated CPU does one in so many of those reads

// Uniform reads of an array with a fifth of it local, each one checked.
class Reader {
 public:
  Reader(const farseal_options& options, secure::Techniques techniques)
      : node_(open_environment(&options), pages, techniques) {
    node_.run(FetchPolicy::busy, 1, [this] {
      for (size_t page = 0; page < pages; ++page)
        node_.use_page(page, true, [=](u64* words) { words[0] = page + 1; });
    });
    read(FetchPolicy::yield, adios::unithreads_per_worker, pages);  // until no page is dirty
  }

  double ns_per_fetch(FetchPolicy policy, size_t unithreads, size_t reads) {
    if (node_.environment().is_emulated()) reads /= emulated_share;
    let_cores_settle();
    read(policy, unithreads, reads / 10);  // wakes the RNIC
    const u64 before = node_.counters().fetches.get();
    Platform& platform = node_.environment().platform();
    const u64 start = platform.now_ns();
    read(policy, unithreads, reads);
    const auto ns = static_cast<double>(platform.now_ns() - start);
    return ns / static_cast<double>(node_.counters().fetches.get() - before);
  }

 private:
  void read(FetchPolicy policy, size_t unithreads, size_t reads) {
    node_.run(policy, unithreads, [&] {
      while (reads > 0) {
        --reads;
        const size_t page = random_() % pages;
        node_.use_page(page, false, [=](const u64* words) {
          if (words[0] != page + 1) linux_host::stop_program(Text("read a wrong word"));
        });
      }
    });
  }

  ExplicitNode node_;
  std::minstd_rand random_;
};

using SharedReader = std::shared_ptr<Reader>;

SharedReader start_reader(const char* crypto, farseal_options options, secure::Techniques techniques = {}) {
  options.local_bytes = pages / 5 * page_bytes;
  options.crypto = crypto;
  return with_server_on_its_own_core([&] { return std::make_shared<Reader>(options, techniques); });
}

Case idle_case(const std::string& name, const SharedReader& reader) {
  return {"idle." + name, "ns", [=] { return reader->ns_per_fetch(FetchPolicy::yield, 1, reads_when_idle); }};
}

Case busy_case(const std::string& name, const SharedReader& reader) {
  return {"busy." + name, "pps", [=] {
            return 1e9 /
                   reader->ns_per_fetch(FetchPolicy::busy, adios::unithreads_per_worker, reads_when_idle);
          }};
}

Case yield_case(const std::string& name, const SharedReader& reader) {
  return {"yield." + name, "pps", [=] {
            return 1e9 /
                   reader->ns_per_fetch(FetchPolicy::yield, adios::unithreads_per_worker, reads_under_load);
          }};
}

void compare_engines() {
  farseal_options link = FARSEAL_OPTIONS_INIT;
  link.link_delay_ns = papers_link_delay_ns;
  const char* engine = secure::require_cpu_engine().name();
  const SharedReader cpu = start_reader(engine, link);
  const SharedReader rnic = start_reader("rnic", link);
  const SharedReader automatic = start_reader("auto", link);
  print_json(measure({busy_case(engine, cpu), busy_case("rnic", rnic), yield_case(engine, cpu),
                      yield_case("rnic", rnic), yield_case("auto", automatic), idle_case(engine, cpu),
                      idle_case("rnic", rnic), idle_case("auto", automatic)},
                     101));
}

void ablate(const farseal_options& link) {
  const std::vector<std::pair<std::string, secure::Techniques>> variants{
      {"all", {}},
      {"no_batching", {.batching = false}},
      {"no_unsignaled", {.unsignaled = false}},
      {"no_pool", {.pooling = false}},
      {"none_of_them", {false, false, false}}};
  std::vector<Case> cases;
  for (const auto& [name, techniques] : variants) {
    const SharedReader reader = start_reader("rnic", link, techniques);
    cases.push_back(idle_case(name, reader));
    cases.push_back(yield_case(name, reader));
  }
  print_json(measure(cases, 11));
}

void run(std::span<char*> arguments) {
  if (arguments.empty()) return compare_engines();
  const std::string_view mode = arguments.front();
  if (mode != "ablation" && mode != "latency")
    posix::fail("usage: bench-path [ablation|latency [NAME=VALUE]...]");
  farseal_options link = FARSEAL_OPTIONS_INIT;
  link.named = arguments.data() + 1;  // argv ends with null
  mode == "ablation" ? ablate(link) : print_latencies(link);
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  return farseal::bench::report_failure([=] { farseal::bench::run(std::span(argv, argc).subspan(1)); });
}
