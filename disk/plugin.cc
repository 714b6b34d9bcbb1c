// The nbdkit plug-in behind `farseal disk` and `farseal swap`. As NAME=VALUE, it takes the fields of
// Arguments, the paging options, and `parent-death-signal`.
#define NBDKIT_API_VERSION 2
#include <fcntl.h>
#include <nbdkit-plugin.h>
#include <pthread.h>
#include <sys/prctl.h>

#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "base/quantities.h"
#include "disk/sealed_disk.h"
#include "disk/swap_guard.h"
#include "disk/swapoff_watch.h"
#include "launch/status_socket.h"
#include "linux/stats_file.h"

namespace farseal::disk {
namespace {

struct Arguments {
  u64 size = 0;
  const char* socket = nullptr;    // is removed at the end
  const char* greeting = nullptr;  // is printed once the disk is ready
  const char* swap = nullptr;      // the block device through which Linux will swap to it
  const char* give_up = nullptr;   // while this path exists, reads time out even during a swapoff
  launch::Options options{launch::disk};
};

struct Server {
  SealedDisk disk;
  std::optional<linux_host::StatsFile> stats;
  launch::StatusSocket status;

  explicit Server(const Arguments& arguments)
      : disk(arguments.options, arguments.size,
             [give_up = arguments.give_up](const Text& cause) {
               return give_up != nullptr && insist_during_swapoff(give_up, cause);
             }),
        status({.kind = arguments.swap != nullptr ? "swap" : "disk",
                .status = disk.block().status,
                .name = arguments.swap != nullptr ? "swap" : "disk",
                .size_bytes = arguments.size}) {
    if (arguments.options.is_given("stats"))
      stats.emplace(std::string(arguments.options.text("stats")).c_str(), disk.block().status);
  }
};

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

constinit Arguments arguments;
// nbdkit replaces both of these before the disk starts.
constinit int standard_output = -1;
constinit sigset_t heeded_signals{};  // those that were not ignored, as SIGHUP is under nohup
// Not destroyed at exit, when nbdkit's threads may still be using it.
constinit Server* server = nullptr;
constinit std::atomic<int> clients{0};
// Each request shares it, and the end takes it for good. Writers go first, or busy clients would put that
// off.
pthread_rwlock_t serving = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

// Returns as nbdkit expects of a request.
int serve(auto request) {
  pthread_rwlock_rdlock(&serving);
  const int error = request(server->disk);
  pthread_rwlock_unlock(&serving);
  if (error != 0) nbdkit_set_error(error);
  return error != 0 ? -1 : 0;
}

// Gives the nodes their memory back now. They would otherwise keep it for as long as an outage may last.
void end_server() {
  pthread_rwlock_wrlock(&serving);
  delete server;
}

void note_inheritance() {
  prctl(PR_SET_PDEATHSIG, 0);  // some builds of nbdkit set it unasked
  standard_output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  for (const int signal : stop_signals) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&heeded_signals, signal);
  }
}

void remove_socket() {
  if (arguments.socket != nullptr) unlink(std::exchange(arguments.socket, nullptr));
}

// nbdkit's own handlers would wait for every client to leave.
void stop_on_signal() {
  if (int signal = 0; arguments.swap == nullptr) {
    sigwait(&heeded_signals, &signal);
  } else {
    wait_for_allowed_stop(heeded_signals, arguments.swap);
  }
  remove_socket();
  if (arguments.swap == nullptr) posix::log("stopping; the disk's contents are gone");
  // A request may be waiting out an outage, so a second signal ends the process at once.
  for (const int each : stop_signals) std::signal(each, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &heeded_signals, nullptr);
  end_server();
  _exit(0);
}

int configure(const char* name, const char* value) {
  const char* kept = nbdkit_strdup_intern(value);
  if (kept == nullptr) return -1;
  Text fault;
  if (std::string_view(name) == "size") {
    arguments.size = parse_whole_number(kept).value_or(0);
  } else if (std::string_view(name) == "socket") {
    arguments.socket = kept;
  } else if (std::string_view(name) == "greeting") {
    arguments.greeting = kept;
  } else if (std::string_view(name) == "swap") {
    arguments.swap = kept;
  } else if (std::string_view(name) == "give_up") {
    arguments.give_up = kept;
  } else if (std::string_view(name) == "parent-death-signal") {
    prctl(PR_SET_PDEATHSIG, parse_whole_number(kept).value_or(0));
  } else {
    fault = arguments.options.set(name, kept);
  }
  if (!fault.empty()) posix::log(fault);
  return fault.empty() ? 0 : -1;
}

// Threads and the keys' memory would not survive nbdkit's fork.
int start() {
  sigset_t signals{};
  for (const int signal : stop_signals) sigaddset(&signals, signal);
  try {
    if (arguments.swap != nullptr) prepare_for_swap(arguments.swap);
    // Nothing is stored yet, so a signal need not wait for the nodes to answer.
    for (const int signal : stop_signals)
      std::signal(signal, sigismember(&heeded_signals, signal) == 1 ? SIG_DFL : SIG_IGN);
    server = new Server(arguments);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // and so in the threads that nbdkit starts
    posix::start_quiet_thread("farseal-stop", stop_on_signal).detach();
    if (arguments.swap != nullptr) guard_swap();
  } catch (const std::exception& error) {
    posix::log(error.what());
    remove_socket();
    return -1;
  }
  if (arguments.greeting != nullptr) dprintf(standard_output, "%s\n", arguments.greeting);
  close(standard_output);
  return 0;
}

int list_extents(void* /*handle*/, u32 count, u64 offset, u32 flags, nbdkit_extents* extents) {
  return serve([&](SealedDisk& disk) {
    for (u64 at = offset; at < offset + count;) {
      const SealedDisk::Run run = disk.run_from(at, offset + count);
      const u32 type = run.is_written ? 0 : NBDKIT_EXTENT_HOLE | NBDKIT_EXTENT_ZERO;
      if (nbdkit_add_extent(extents, at, run.end - at, type) != 0) return ENOMEM;
      if ((flags & NBDKIT_FLAG_REQ_ONE) != 0) break;
      at = run.end;
    }
    return 0;
  });
}

nbdkit_plugin make_plugin() {
  const auto yes = [](void* /*handle*/) { return 1; };
  nbdkit_plugin made{};
  made.name = "farseal";
  made.description = "Sealed far memory, which lasts as long as this process.";
  made.config_help = "size=BYTES, and the options of `farseal disk` as NAME=VALUE.";
  made.load = note_inheritance;
  made.config = configure;
  made.after_fork = start;
  made.cleanup = end_server;
  made.unload = remove_socket;
  made.open = [](int /*readonly*/) -> void* {
    ++clients;
    return NBDKIT_HANDLE_NOT_NEEDED;
  };
  made.close = [](void* /*handle*/) {
    if (--clients == 0 && arguments.swap != nullptr) note_disconnection(arguments.swap);
  };
  made.get_size = [](void* /*handle*/) { return static_cast<i64>(arguments.size); };
  made.block_size = [](void* /*handle*/, u32* least, u32* preferred, u32* most) {
    *least = 1;
    *preferred = page_bytes;
    *most = 32 * mib;
    return 0;
  };
  made.can_multi_conn = made.can_fast_zero = yes;
  // A write is answered once the nodes have it, so there is never anything to flush.
  made.can_fua = [](void* /*handle*/) { return NBDKIT_FUA_NATIVE; };
  made.flush = [](void* /*handle*/, u32 /*flags*/) { return 0; };
  made.pread = [](void* /*handle*/, void* into, u32 count, u64 offset, u32 /*flags*/) {
    return serve([&](SealedDisk& disk) { return disk.read(offset, {static_cast<u8*>(into), count}); });
  };
  made.pwrite = [](void* /*handle*/, const void* from, u32 count, u64 offset, u32 /*flags*/) {
    return serve([&](SealedDisk& disk) { return disk.write(offset, {static_cast<const u8*>(from), count}); });
  };
  made.trim = [](void* /*handle*/, u32 count, u64 offset, u32 /*flags*/) {
    return serve([&](SealedDisk& disk) { return disk.discard(offset, count); });
  };
  // A client that forbids holes wants the room kept. nbdkit then writes the zeros.
  made.zero = [](void* /*handle*/, u32 count, u64 offset, u32 flags) {
    return serve([&](SealedDisk& disk) {
      return (flags & NBDKIT_FLAG_MAY_TRIM) != 0 ? disk.discard(offset, count) : ENOTSUP;
    });
  };
  made.extents = list_extents;
  return made;
}

nbdkit_plugin plugin = make_plugin();

}  // namespace
}  // namespace farseal::disk

#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
NBDKIT_REGISTER_PLUGIN(farseal::disk::plugin)
