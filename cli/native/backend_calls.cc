// The backend, as cli/farseal/backend.py calls it. A failed call leaves its reason for farseal_cli_error().
#include "base/posix/error.h"
#include "cli/native/guest_link.h"
#include "launch/backend.h"
#include "launch/linux_options.h"
#include "launch/resize_call.h"
#include "launch/status_socket.h"

namespace {

using namespace farseal;

struct Launcher {
  launch::Backend backend;
  std::optional<cli::GuestLink> guest;
  std::optional<launch::StatusSocket> status_socket;
  dilos::Counters::Json json;

  Launcher(const launch::Options& options, u64 dma_bytes, u64 frame_bytes)
      : backend(options, dma_bytes, frame_bytes) {}
  ~Launcher() { launch::hang_up(backend.block().resize); }
  launch::NodeStatus& status() { return backend.block().status; }
};

}  // namespace

extern "C" {

FARSEAL_API const char* farseal_cli_error() { return posix::last_error.c_str(); }

// `words` are the paging options as NAME=VALUE, and end with null. Zero `guest_ram_bytes` is for a Linux
// compute node.
FARSEAL_API Launcher* farseal_backend_create(const char* const* words, u64 guest_ram_bytes) {
  return posix::or_error<Launcher*>(nullptr, [&] {
    const launch::Options options = launch::options_from(words, launch::Options(launch::boot));
    if (guest_ram_bytes != 0) return new Launcher(options, guest_ram_bytes, 0);
    // A Linux program that fetches explicitly keeps its frames here too. Untouched, the room costs nothing.
    const u64 frame_bytes = options.number("local");
    return new Launcher(options, launch::linux_dma_bytes(max_lanes) + frame_bytes, frame_bytes);
  });
}

FARSEAL_API void farseal_backend_destroy(Launcher* launcher) { delete launcher; }

FARSEAL_API int farseal_backend_block_file(Launcher* launcher) { return launcher->backend.block_file(); }
FARSEAL_API int farseal_backend_dma_file(Launcher* launcher) { return launcher->backend.dma_file(); }
FARSEAL_API int farseal_backend_doorbell(Launcher* launcher) { return launcher->backend.engine().doorbell(); }

FARSEAL_API int farseal_backend_pin(Launcher* launcher, int thread, int cpu) {
  return posix::or_error(-1, [&] {
    launcher->backend.engine().pin(thread, cpu);
    return 0;
  });
}

// Returns the socket for QEMU's ivshmem device.
FARSEAL_API int farseal_backend_expect_guest(Launcher* launcher, bool emulated, int input, int output,
                                             int errors) {
  return posix::or_error(-1, [&] {
    return launcher->guest.emplace(launcher->backend, emulated, std::array{input, output, errors}).socket();
  });
}

// After farseal_backend_expect_guest(). Each share is a folder and its place, and a bit of `read_only`.
FARSEAL_API int farseal_backend_share(Launcher* launcher, const char* const* words, u64 read_only,
                                      u64 cache_bytes) {
  return posix::or_error(-1, [&] {
    std::vector<cli::Share> shares;
    for (; *words != nullptr; words += 2, read_only >>= 1)
      shares.push_back(cli::open_share(words[0], words[1], (read_only & 1) != 0));
    launcher->backend.block().shares.cache_bytes = cache_bytes;
    launcher->guest->share(launcher->backend, std::move(shares));
    return 0;
  });
}

// Makes this process a job of that kind, for `farseal top`, `resize` and the metrics exporter.
FARSEAL_API int farseal_backend_open_status_socket(Launcher* launcher, const char* kind, const char* name) {
  return posix::or_error(-1, [&] {
    launcher->status_socket.emplace(launch::StatusSocket::Sources{
        .kind = kind, .status = launcher->status(), .name = name, .resize = [launcher](u64 bytes) {
          return launch::ask_to_resize(launcher->backend.block().resize, bytes);
        }});
    return 0;
  });
}

FARSEAL_API int farseal_backend_guest_exit_status(Launcher* launcher) {
  return launcher->status().guest_exited != 0 ? launcher->status().guest_exit_status : -1;
}

// The paths end in zero bytes, and last until this thread's next call.
FARSEAL_API const char* farseal_backend_missing_paths(Launcher* launcher, size_t* bytes) {
  thread_local std::vector<char> room(launch::MissingPaths::ring_bytes);
  const std::string_view paths = launcher->backend.block().missing_paths.copy_to(
      std::span(room).first<launch::MissingPaths::ring_bytes>());
  *bytes = paths.size();
  return paths.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): the size goes with it
}

// The text lasts until this thread's next call.
FARSEAL_API const char* farseal_backend_last_errors(Launcher* launcher) {
  thread_local std::string text;
  text = launcher->guest ? launcher->guest->last_errors() : "";
  std::erase(text, '\0');
  return text.c_str();
}

FARSEAL_API bool farseal_backend_take_unfinished_line(Launcher* launcher) {
  return launcher->guest && launcher->guest->take_unfinished_line();
}

FARSEAL_API void farseal_backend_signal_guest(Launcher* launcher, int number) {
  launch::GuestFacts& guest = launcher->backend.block().guest;
  if (static_cast<size_t>(number) >= guest.signals.size()) return;
  ++guest.signals[number];
  ++guest.all_signals;
}

FARSEAL_API const char* farseal_backend_stats(Launcher* launcher) {
  launcher->json = launcher->status().to_json();
  return launcher->json.c_str();
}

FARSEAL_API bool farseal_backend_is_serving(Launcher* launcher) { return launcher->status().serving != 0; }

FARSEAL_API void farseal_backend_request_finish(Launcher* launcher) {
  launcher->status().finish_requested = 1;
  launcher->backend.engine().wake_server();
}

FARSEAL_API void farseal_backend_attach(Launcher* launcher, fabric::PacketClient* client) {
  launcher->backend.engine().attach(client);
}

FARSEAL_API bool farseal_backend_send(Launcher* launcher, const u8* request, size_t bytes) {
  return launcher->backend.engine().send({request, bytes}).has_value();
}

// Returns the reply's size, or -1 if there is none.
FARSEAL_API int farseal_backend_receive(Launcher* launcher, u8* reply) {
  const auto received = launcher->backend.engine().receive(
      std::span<u8, fabric::max_packet_bytes>(reply, fabric::max_packet_bytes));
  return received ? static_cast<int>(received->bytes) : -1;
}

}  // extern "C"
