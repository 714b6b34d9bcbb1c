// The paging options. The command line, the C and Python APIs, `farseal run` and the kernel's command line
// all take their names, defaults, limits and help from this table, and docs/commands.md is tested against it.
#pragma once

#include <span>
#include <string_view>

#include "adios/dispatcher.h"
#include "base/text.h"
#include "dilos/freshness/forest.h"
#include "fabric/cluster/choices.h"
#include "fabric/rnic/device_memory.h"
#include "secure_path/crypto.h"

namespace farseal::launch {

// Where a pager runs. An option's `hosts` is a union of these.
enum Host : u8 {
  library = 1,  // in a program that gives the options itself
  run = 2,      // in the supervisor of `farseal run`
  boot = 4,     // in a compute node that `boot`, `serve` or `sweep` has started
  iso = 8,      // in the kernel on a machine of its own
  disk = 16,    // in the server of `farseal disk` or `farseal swap`, where Linux or QEMU does the paging
};
inline constexpr std::array<const char*, 5> host_names{"library", "run", "boot", "iso", "disk"};

inline constexpr u8 every_pager = library | run | boot | iso;
inline constexpr u8 every_host = every_pager | disk;
inline constexpr u8 pagers_with_linux = library | run | boot;
inline constexpr u8 hosts_with_linux = pagers_with_linux | disk;
inline constexpr u8 hosts_that_serve = boot | iso;

// Sizes are in bytes and times in nanoseconds. The types from `nodes` on are text.
enum class Type : u8 { size, time, count, choice, nodes, pool, nic_model, input_file, output_file };
inline constexpr std::array<const char*, 9> type_names{
    "size", "time", "count", "choice", "nodes", "pool", "nic_model", "input_file", "output_file"};

// The condition without which an option has no effect.
enum class Needs : u8 { nothing, network, tree };

// How the Linux library hears of faults. See docs/regions.md.
enum class Faults : u8 { automatic, signal, signal_unchecked };
inline constexpr std::array<const char*, 3> faults_names{"auto", "signal", "signal-unchecked"};

struct Option {
  std::string_view name;
  Type type;
  u8 hosts;
  std::span<const char* const> choices{};  // the first is the default
  u64 initial = 0;                         // a number's value until one is given
  const char* initial_text = nullptr;      // describes a default that is not simply `initial`
  u64 least = 0;
  u64 most = 0;
  Needs needs = Needs::nothing;
  const char* help;
};

// A longer word is never quoted in a message, since a stray space may have cut a credential's secret loose.
inline constexpr size_t longest_quoted = 16;

// Ends a sentence that says what an option takes.
inline Text not_that(std::string_view given) {
  return given.size() <= longest_quoted ? Text(", not '", given, "'") : Text();
}

inline constexpr u64 millisecond_ns = 1'000'000;
inline constexpr u64 second_ns = 1000 * millisecond_ns;
inline constexpr u64 hour_ns = 3600 * second_ns;
// As good as never, and sums of such times still fit in 64 bits.
inline constexpr u64 longest_time_ns = 100'000 * hour_ns;

inline constexpr u64 default_timeout_ns = 5 * second_ns;
// Unless the user gives a timeout, a node on the network that no other can replace is waited for this long. A
// node's default --abandon-after is longer.
inline constexpr u64 default_outage_ns = 60 * second_ns;

// clang-format off
inline constexpr std::array option_table{
    Option{.name = "local", .type = Type::size, .hosts = every_pager,
           .initial = 256 * mib, .least = dilos::smallest_local_bytes, .most = dilos::largest_local_bytes,
           .help = "Hard cap on local memory for far data."},
    Option{.name = "fetch", .type = Type::choice, .hosts = run | boot | iso, .choices = adios::fetch_names,
           .help = "How a fault waits for its page."},
    Option{.name = "crypto", .type = Type::choice, .hosts = every_host, .choices = secure::crypto_names,
           .help = "What seals and opens pages."},
    Option{.name = "cipher", .type = Type::choice, .hosts = every_host, .choices = secure::cipher_names,
           .help = "How pages are sealed."},
    Option{.name = "prefetch", .type = Type::choice, .hosts = every_pager, .choices = dilos::prefetch_names,
           .help = "What is fetched ahead of need."},
    Option{.name = "eviction", .type = Type::choice, .hosts = every_pager, .choices = dilos::eviction_names,
           .help = "Which pages leave local memory."},
    Option{.name = "freshness", .type = Type::choice, .hosts = every_pager,
           .choices = freshness::freshness_names,
           .help = "Keep pages' versions here, or in counter trees on the memory nodes."},
    Option{.name = "tree-depth", .type = Type::count, .hosts = every_pager,
           .initial = freshness::default_depth, .least = 1, .most = freshness::deepest, .needs = Needs::tree,
           .help = "Levels of nodes under each root."},
    Option{.name = "tree-cache", .type = Type::size, .hosts = every_pager, .initial_text = "1/128 of --local",
           .least = freshness::smallest_cache_bytes, .most = freshness::largest_cache_bytes,
           .needs = Needs::tree,
           .help = "The trees' cache."},
    Option{.name = "workers", .type = Type::count, .hosts = hosts_that_serve,
           .initial = 1, .least = 1, .most = adios::max_workers,
           .help = "Threads that serve requests. The unikernel gets a core for each."},
    Option{.name = "rnic-threads", .type = Type::count, .hosts = boot,
           .initial = 1, .initial_text = "as the cores allow", .least = 1, .most = rnic::max_threads,
           .help = "Threads of the software RNIC. Of several, one carries only requests."},
    Option{.name = "shed-after", .type = Type::time, .hosts = hosts_that_serve,
           .initial = 200 * millisecond_ns, .most = longest_time_ns,
           .help = "Shed requests once their queue has been long for this time; 0 never does."},
    Option{.name = "memnode", .type = Type::nodes, .hosts = every_host, .initial_text = "shm://, embedded",
           .help = "A memory node: tcp://HOST:PORT or rdma://HOST:PORT. Repeatable."},
    Option{.name = "pool", .type = Type::pool, .hosts = hosts_with_linux,
           .help = "Also use the memory nodes in this pool: etcd://HOST:PORT, or etcds:// for TLS."},
    Option{.name = "credential", .type = Type::input_file, .hosts = every_host, .needs = Needs::network,
           .help = "The tenant's name and secret, for nodes that have a tenants file."},
    Option{.name = "replicas", .type = Type::count, .hosts = every_host,
           .initial = 1, .least = 1, .most = fabric::max_replicas,
           .help = "Copies of each page."},
    Option{.name = "allocation", .type = Type::choice, .hosts = every_host,
           .choices = fabric::allocation_names, .needs = Needs::network,
           .help = "How memory nodes hand out memory."},
    Option{.name = "nic-keys", .type = Type::input_file, .hosts = hosts_with_linux, .needs = Needs::network,
           .help = "For a NIC that takes only wrapped keys."},
    Option{.name = "memnode-size", .type = Type::size, .hosts = every_pager,
           .initial_text = "this machine's RAM; no cap", .least = 64 * kib, .most = fabric::largest_far_bytes,
           .help = "Size of the embedded memory node; with others, a cap."},
    Option{.name = "backing", .type = Type::output_file, .hosts = pagers_with_linux,
           .help = "Keep the embedded memory node's pool in this new file."},
    Option{.name = "link-delay", .type = Type::time, .hosts = pagers_with_linux, .most = longest_time_ns,
           .help = "Added wire delay, for experiments."},
    Option{.name = "nic-model", .type = Type::nic_model, .hosts = pagers_with_linux, .initial_text = "none",
           .help = "Added timing of a real NIC, for experiments: paper, or parts as in "
                   "offload=1us,pcie=0.9us,rate=100G."},
    Option{.name = "timeout", .type = Type::time, .hosts = every_host,
           .initial = default_timeout_ns, .initial_text = "5s; 60s for an only copy",
           .least = 1, .most = longest_time_ns,
           .help = "How long a silent memory node is waited for."},
    Option{.name = "stats", .type = Type::output_file, .hosts = hosts_with_linux,
           .help = "Write the counters to this file as JSON at exit."},
    Option{.name = "trace", .type = Type::output_file, .hosts = pagers_with_linux,
           .help = "Record each fault and eviction in this file, for `farseal analyze` or numpy."},
    Option{.name = "faults", .type = Type::choice, .hosts = library, .choices = faults_names,
           .help = "How the library hears of faults."},
};
// clang-format on

}  // namespace farseal::launch
