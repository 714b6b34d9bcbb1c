// ms to give a far region to another node. The two nodes are threads, and their memory node is another
// process.
#include <future>

#include "bench/forked_node.h"
#include "bench/handoff/baselines.h"
#include "bench/handoff/two_nodes.h"

namespace farseal::bench {
namespace {

using handoff::Region;

constexpr u64 region_bytes = 256 * mib;
constexpr u64 pages = region_bytes / page_bytes;
constexpr size_t repeats = 11;

volatile u64& word(Region& region, u64 page) {
  return *reinterpret_cast<u64*>(&region.bytes()[page * page_bytes]);
}

void check(Region& region, u64 page) {
  if (word(region, page) != page + 1) posix::fail("read a wrong word");
}

std::unique_ptr<Region> far_region(handoff::Monitor& monitor) {
  std::unique_ptr<Region> region = monitor.create(region_bytes);
  for (u64 page = 0; page < pages; ++page) word(*region, page) = page + 1;
  region->runtime().evict_all();
  return region;
}

// Until both are done. The pause lets the memory node finish zeroing what the last case freed.
double milliseconds(const std::function<void()>& send, const std::function<void()>& receive) {
  std::this_thread::sleep_for(std::chrono::milliseconds(150));
  return nanoseconds_each(1,
                          [&](size_t /*once*/) {
                            std::future<void> received = std::async(std::launch::async, receive);
                            send();
                            received.get();
                          }) /
         1e6;
}

// A region that goes back and forth.
class Traveller {
 public:
  Traveller(TwoNodes& nodes, bool may_lend)
      : nodes_(nodes), may_lend_(may_lend), region_(far_region(nodes[0])) {}

  double travel() {
    const size_t to = 1 - home_;
    std::unique_ptr<Region> arrived = nodes_[to].create(0);
    const double ms = milliseconds(
        [&] { nodes_[home_].send(*region_, nodes_.destination(to), handoff::Mode::transfer, may_lend_); },
        [&] { nodes_[to].receive(arrived, TwoNodes::patience_ns); });
    first_reads_ms.push_back(nanoseconds_each(1, [&](size_t /*once*/) { check(*arrived, pages / 2); }) / 1e6);
    for (u64 page = 0; page < pages; page += 97) check(*arrived, page);
    arrived->runtime().evict_all();
    region_ = std::move(arrived);
    home_ = to;
    return ms;
  }

  std::vector<double> first_reads_ms;

 private:
  TwoNodes& nodes_;
  bool may_lend_;
  size_t home_ = 0;
  std::unique_ptr<Region> region_;
};

void run() {
  const std::string url = fork_memory_node(9 * region_bytes / 2);
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.memnodes = url.c_str();
  options.local_bytes = region_bytes / 5;
  options.timeout_ns = TwoNodes::patience_ns;
  TwoNodes nodes(options);

  Traveller shared(nodes, true);
  Traveller copied(nodes, false);
  const std::unique_ptr<Region> source = far_region(nodes[0]);
  Baseline baseline(*source);
  const auto time_of = [&](Baseline::Kind kind) {
    const std::unique_ptr<Region> arrived = nodes[1].create(0);
    return milliseconds([&] { baseline.send(kind); }, [&] { baseline.receive(kind, *arrived); });
  };
  std::vector<Result> results = measure({{"shared_node", "ms", [&] { return shared.travel(); }},
                                         {"copied", "ms", [&] { return copied.travel(); }},
                                         {"channel", "ms", [&] { return time_of(Baseline::Kind::channel); }},
                                         {"plain", "ms", [&] { return time_of(Baseline::Kind::plain); }}},
                                        repeats);
  results.push_back({"first_read.shared_node", "ms", median(shared.first_reads_ms)});
  results.push_back({"first_read.copied", "ms", median(copied.first_reads_ms)});
  print_json(results);
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
