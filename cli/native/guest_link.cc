#include "cli/native/guest_link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <x86intrin.h>

#include <climits>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"
#include "linux/descriptors.h"

namespace farseal::cli {
namespace {

// One message of the ivshmem server protocol, of those that have no descriptor.
void send_number(int socket, i64 number) {
  posix::checked(send(socket, &number, sizeof(number), MSG_NOSIGNAL), "talk to QEMU's ivshmem device");
}

// A guest's time-stamp counter runs at the host's rate, emulated or not.
u64 measure_tsc_hz() {
  struct Reading {
    u64 ns = 0;
    u64 ticks = 0;
  };
  // The tightest of a few tries, in case this thread is interrupted in one.
  const auto read_both = [] {
    Reading best;
    u64 narrowest = ~u64{0};
    for (int attempt = 0; attempt < 8; ++attempt) {
      const u64 before = __rdtsc();
      const u64 ns = posix::monotonic_ns();
      const u64 width = __rdtsc() - before;
      if (width < narrowest) best = {ns, before + width / 2};
      narrowest = std::min(narrowest, width);
    }
    return best;
  };
  const Reading start = read_both();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  const Reading end = read_both();
  return static_cast<u64>(1e9 * static_cast<double>(end.ticks - start.ticks) /
                          static_cast<double>(end.ns - start.ns));
}

// How much can be written without blocking, once poll() has found room.
size_t safe_write_bytes(int file) {
  struct stat status {};
  return fstat(file, &status) == 0 && S_ISREG(status.st_mode) ? SIZE_MAX : PIPE_BUF;
}

bool are_one_file(int first, int second) {
  struct stat one {};
  struct stat other {};
  return fstat(first, &one) == 0 && fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

}  // namespace

GuestLink::GuestLink(launch::Backend& backend, bool emulated, std::array<int, launch::stream_count> streams)
    : secrets_(backend.block().guest_secrets),
      ends_(linux_host::socket_pair(SOCK_STREAM)),
      errors_end_within_line_(are_one_file(streams[STDERR_FILENO], STDERR_FILENO)
                                  ? posix::errors_end_within_line
                                  : other_file_ends_within_line_) {
  posix::checked(mlock(secrets_.data(), secrets_.size()),
                 "lock the guest's keys in memory (raise `ulimit -l`)");
  launch::SharedBlock& block = backend.block();
  block.guest.tsc_hz = measure_tsc_hz();
  block.guest.cpu_is_emulated = emulated;
  greet(backend);
  for (size_t index = 0; index < streams.size(); ++index) {
    block.streams[index].is_terminal = isatty(streams[index]) != 0;
    goes_to_errors_[index] = index != STDIN_FILENO && are_one_file(streams[index], streams[STDERR_FILENO]);
    threads_[index] =
        posix::start_quiet_thread("farseal-stream", [this, &block, index, file = streams[index]] {
          serve(block.streams[index], doorbells_[index].descriptor(), file, index);
        });
  }
  threads_.back() = posix::start_quiet_thread("farseal-frames", [this, &backend, &block] {
    // The guest asks for the time, since nobody knows how long QEMU will take to start it.
    if (!await(doorbells_.back().descriptor(), POLLIN)) return;
    std::atomic_ref(block.guest.wall_clock_ns).store(posix::clock_ns(CLOCK_REALTIME));
    return_idle_frames(backend);
  });
}

GuestLink::~GuestLink() {
  closing_.raise();
  for (std::thread& thread : threads_) thread.join();
  wipe(secrets_.data(), secrets_.size());
}

void GuestLink::greet(launch::Backend& backend) {
  constexpr i64 protocol_version = 0;
  constexpr i64 guest_peer = 1;
  constexpr i64 shared_memory = -1;
  const int own_end = ends_[0].get();
  send_number(own_end, protocol_version);
  send_number(own_end, guest_peer);
  // QEMU handles these before the guest starts only if they come before the memory.
  linux_host::send_descriptor<i64>(own_end, backend.engine().doorbell(), launch::launcher_peer);
  for (const posix::Flag& doorbell : doorbells_)
    linux_host::send_descriptor<i64>(own_end, doorbell.descriptor(), launch::launcher_peer);
  linux_host::send_descriptor<i64>(own_end, share_doorbell_.descriptor(), launch::launcher_peer);
  linux_host::send_descriptor<i64>(own_end, backend.block_file(), shared_memory);
}

void GuestLink::serve(launch::Stream& stream, int doorbell, int file, size_t index) {
  const bool input = index == STDIN_FILENO;
  const size_t write_limit = safe_write_bytes(file);
  while (await(doorbell, POLLIN)) {
    eventfd_t rings = 0;
    eventfd_read(doorbell, &rings);
    const u32 call = stream.posted.load(std::memory_order_acquire);
    if (call == stream.served) continue;

    std::span<u8> rest = std::span(stream.data).first(std::min<size_t>(stream.length, stream.data.size()));
    if (index == STDERR_FILENO) keep_errors(rest);
    i64 moved = 0;
    while (!rest.empty() && await(file, input ? POLLIN : POLLOUT)) {
      const ssize_t bytes = input ? read(file, rest.data(), rest.size())
                                  : write(file, rest.data(), std::min(rest.size(), write_limit));
      if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) continue;
      if (bytes < 0 && moved == 0) moved = -errno;
      if (bytes > 0) moved += bytes;
      if (bytes <= 0 || input) break;
      if (goes_to_errors_[index]) errors_end_within_line_ = rest[bytes - 1] != '\n';
      rest = rest.subspan(bytes);
    }
    stream.result = moved;
    stream.served.store(call, std::memory_order_release);
  }
}

void GuestLink::keep_errors(std::span<const u8> written) {
  constexpr size_t kept_bytes = 4 * kib;
  const std::scoped_lock locked(errors_lock_);
  last_errors_.append(written.begin(), written.end());
  if (last_errors_.size() > 2 * kept_bytes) last_errors_.erase(0, last_errors_.size() - kept_bytes);
}

std::string GuestLink::last_errors() {
  const std::scoped_lock locked(errors_lock_);
  return last_errors_;
}

// An RDMA device would go on using the pages that it has pinned, while the guest got new ones.
void GuestLink::return_idle_frames(launch::Backend& backend) {
  launch::IdleFrames& idle = backend.block().idle_frames;
  const auto punch_holes = [&] {
    std::vector<u32> pages(idle.pages.begin(),
                           idle.pages.begin() + std::min<size_t>(idle.count, idle.pages.size()));
    std::ranges::sort(pages);
    for (size_t first = 0, end = 0; first < pages.size(); first = end) {
      for (end = first + 1; end < pages.size() && pages[end] == pages[end - 1] + 1;) ++end;
      fallocate(backend.dma_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(pages[first] * page_bytes),
                static_cast<off_t>((end - first) * page_bytes));
    }
  };
  for (bool has_warned = false; await(doorbells_.back().descriptor(), POLLIN);) {
    doorbells_.back().wait_and_lower(0);
    const u32 batch = idle.posted.load(std::memory_order_acquire);
    if (batch == idle.served) continue;
    if (backend.cluster() == nullptr) {
      punch_holes();
    } else if (!backend.cluster()->unless_pinned(punch_holes) && !std::exchange(has_warned, true)) {
      posix::log("the guest's cap has moved, but its RAM stays in use, since the RDMA device has pinned it");
    }
    idle.served.store(batch, std::memory_order_release);
  }
}

// False once the link is closing.
bool GuestLink::await(int file, short events) {
  std::array<pollfd, 2> files{{{closing_.descriptor(), POLLIN, 0}, {file, events, 0}}};
  while (poll(files.data(), files.size(), -1) <= 0) continue;
  return files[0].revents == 0;
}

}  // namespace farseal::cli
