// OneSidedMW beside static allocation and allocation by the node's CPU, on paging and on a key-value store.
// Also what sealing costs the blocks under that store.
#include <list>
#include <random>

#include "apps/kv/store.h"
#include "base/posix/clock.h"
#include "bench/alloc/block_cases.h"
#include "bench/alloc/paging_tenants.h"
#include "bench/measure.h"
#include "memnode/daemon.h"

namespace farseal::bench {
namespace {

constexpr std::array designs{"static", "rpc", "onesided"};
constexpr size_t rounds = 7;
constexpr size_t block_rounds = 21;
constexpr int look_every_ms = 5;

constexpr size_t records = 5000;
constexpr size_t record_bytes = 1000;  // key and value, so that its cell has 1 KiB
constexpr u64 small_chunk_bytes = 4 * kib;
constexpr u64 static_chunk_bytes = 16 * mib;

double real(u64 number) { return static_cast<double>(number); }

class Node {
 public:
  explicit Node(u64 bytes) : daemon_({"tcp://127.0.0.1:0", bytes}) {}

  std::string url() const { return daemon_.url(); }
  u64 held_bytes() const { return daemon_.store().pool.bytes().size() - daemon_.store().ledger.free_bytes(); }
  u64 control_cpu_ns() const { return daemon_.store().control_cpu_ns(); }

 private:
  memnode::Daemon daemon_;
};

struct Round {
  double operations_per_second;
  double efficiency;     // utilization, or the share that was freed
  double control_share;  // of one core, in percent
};

// `work` gives its number of operations and its efficiency.
template <typename Work>
Round timed(const Node& node, Work work) {
  const u64 control_ns = node.control_cpu_ns();
  const u64 start_ns = posix::monotonic_ns();
  const auto [operations, efficiency] = work();
  const double elapsed_ns = real(posix::monotonic_ns() - start_ns);
  return {real(operations) * 1e9 / elapsed_ns, efficiency,
          100 * real(node.control_cpu_ns() - control_ns) / elapsed_ns};
}

Round page(PagingTenants& tenants, const Node& node) {
  return timed(node, [&] {
    const u64 pages_before = tenants.pages_touched();
    const u64 start_ns = posix::monotonic_ns();
    u64 looked_ns = start_ns;
    double integral = 0;
    tenants.start_round();
    for (bool over = false; !over;) {
      over = tenants.await_round(look_every_ms);
      const u64 now_ns = posix::monotonic_ns();
      integral += real(now_ns - std::exchange(looked_ns, now_ns)) * real(tenants.used_bytes()) /
                  real(std::max<u64>(node.held_bytes(), 1));
    }
    return std::pair(tenants.pages_touched() - pages_before, integral / real(looked_ns - start_ns));
  });
}

Round insert_and_delete(std::string_view design, const Node& node) {
  const std::string url = node.url();
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.memnodes = url.c_str();
  options.allocation = design == "rpc" ? "rpc" : "onesided";
  kv::Store store(options, design == "static" ? static_chunk_bytes : small_chunk_bytes);
  std::vector<std::string> keys;
  keys.reserve(records);
  for (size_t index = 0; index < records; ++index) keys.push_back(std::to_string(1'000'000 + index));
  const auto value_of = [](const std::string& key) {
    return key + std::string(record_bytes - 2 * key.size(), 'v');
  };
  std::mt19937_64 random(1);

  const Round round = timed(node, [&] {
    std::ranges::shuffle(keys, random);
    for (const std::string& key : keys) store.put(key, value_of(key));
    const u64 peak_bytes = store.remote_bytes();
    for (std::ranges::shuffle(keys, random); keys.size() > records / 10; keys.pop_back()) {
      if (!store.erase(keys.back())) posix::fail("a record went missing");
    }
    return std::pair(2 * records - keys.size(), 1 - real(store.remote_bytes()) / real(peak_bytes));
  });
  for (const std::string& key : keys) {
    if (store.get(key) != value_of(key)) posix::fail("a record came back wrong");
  }
  return round;
}

// One round yields three cases, of which the first runs it.
void add_cases(std::vector<Case>& cases, const std::string& prefix, const char* efficiency,
               const std::string& design, const std::function<Round()>& run_round) {
  const auto last = std::make_shared<Round>();
  cases.push_back(
      {prefix + "ops." + design, "ops", [=] { return (*last = run_round()).operations_per_second; }});
  cases.push_back({prefix + efficiency + "." + design, "ratio", [=] { return last->efficiency; }});
  cases.push_back({prefix + "control_cpu." + design, "%", [=] { return last->control_share; }});
}

void run() {
  std::list<PagingTenants> groups;
  for (const char* design : designs) groups.emplace_back(design);
  std::list<Node> nodes;
  std::vector<Case> paging;
  for (size_t index = 0; PagingTenants & tenants : groups) {
    const Node& node = nodes.emplace_back(2 * PagingTenants::count * PagingTenants::peak_bytes);
    tenants.connect(node.url());
    add_cases(paging, "", "utilization", designs[index++], [&] { return page(tenants, node); });
  }
  std::vector<Result> results = measure(paging, rounds);

  const Node node(16 * static_chunk_bytes);
  std::vector<Case> storing;
  for (const char* design : designs)
    add_cases(storing, "kv.", "freed", design, [&, design] { return insert_and_delete(design, node); });
  std::ranges::copy(measure(storing, rounds), std::back_inserter(results));
  std::ranges::copy(measure(block_cases(node.url()), block_rounds), std::back_inserter(results));
  print_json(results);
  std::fflush(stdout);
  _exit(0);  // before the nodes go, which their tenants would complain of
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
