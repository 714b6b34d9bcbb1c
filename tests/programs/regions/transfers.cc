// System calls that read and write far memory, and those that pin it.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <csignal>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "tests/programs/regions/region.h"

namespace {

constexpr auto all_bytes = static_cast<ssize_t>(Region::bytes);

SCENARIO(files) {
  const Region region;
  const int file = memfd_create("file", 0);
  const std::array parts{iovec{region.start, 3}, iovec{}, iovec{region.start + 3, Region::bytes - 3}};
  const auto round_trip = [&](uint64_t salt, auto out, auto in) {
    region.fill(salt);
    CHECK(lseek(file, 0, SEEK_SET) == 0 && out() == all_bytes);
    region.fill(0);
    CHECK(lseek(file, 0, SEEK_SET) == 0 && in() == all_bytes && region.holds(salt));
  };
  round_trip(
      1, [&] { return write(file, region.start, Region::bytes); },
      [&] { return pread(file, region.start, Region::bytes, 0); });
  round_trip(
      2, [&] { return pwritev(file, parts.data(), 3, 0); }, [&] { return readv(file, parts.data(), 3); });
  FILE* stream = fdopen(dup(file), "r+");
  CHECK(stream != nullptr && fseek(stream, 0, SEEK_SET) == 0);
  region.fill(3);
  CHECK(fwrite(region.start, page, Region::pages, stream) == Region::pages);
  region.fill(0);
  CHECK(fseek(stream, 0, SEEK_SET) == 0);
  CHECK(fread(region.start, page, Region::pages, stream) == Region::pages && region.holds(3));
  CHECK(fclose(stream) == 0);

  // A short read leaves the rest alone.
  region.fill(4);
  CHECK(pread(file, region.start, Region::bytes, all_bytes - 8) == 8 && region.word(0) == 0 &&
        region.holds(4, 1));
  CHECK(getrandom(region.start, 8, 0) == 8 && region.word(0) != 0);
  CHECK(read(-1, region.start, 8) == -1 && errno == EBADF);
}

SCENARIO(sockets) {
  const Region region;
  region.fill(1);
  std::array<int, 2> ends{};
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) == 0);
  CHECK(send(ends[0], region.at(1), 2 * page, 0) == 2 * page && send(ends[0], region.at(7), 8, 0) == 8);
  iovec part{region.at(20), 8};
  msghdr message{nullptr, 0, &part, 1, nullptr, 0, 0};
  CHECK(recvmsg(ends[1], &message, MSG_TRUNC) == 2 * page && (message.msg_flags & MSG_TRUNC) != 0);
  CHECK(region.word(20) == 2 && region.word(21) == 22);
  CHECK(recv(ends[1], region.start, Region::bytes, 0) == 8 && region.word(0) == 8);

  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  region.fill(1);
  constexpr ssize_t half = all_bytes / 2;
  std::thread sender([&] { CHECK(send(ends[0], region.start, half, 0) == half); });
  CHECK(recv(ends[1], region.start + half, half, MSG_WAITALL) == half);
  sender.join();
  CHECK(region.holds(1 - Region::pages / 2, Region::pages / 2));
}

SCENARIO(privileged_calls_that_pass_the_c_library_by) {
  const Region region;
  region.fill(1);
  std::memcpy(region.at(3), "/dev/null", sizeof("/dev/null"));
  region.churn();
  auto* status = reinterpret_cast<struct stat*>(region.at(9));
  CHECK(stat(region.at(3), status) == 0 && S_ISCHR(status->st_mode));
  const int file = memfd_create("file", 0);
  region.fill(2);
  CHECK(raw_syscall(SYS_write, file, region.start, Region::bytes) == all_bytes);
  region.fill(3);
  CHECK(raw_syscall(SYS_pread64, file, region.start, Region::bytes, 0) == all_bytes && region.holds(2));
}

SCENARIO(registered_buffer) {
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) return void(std::puts("skip: io_uring is not allowed here"));
  const Region region;
  constexpr size_t pinned = 16;
  region.fill(1, 0, pinned);
  const iovec buffer{region.start, pinned * page};
  CHECK(io_uring_register_buffers(&ring, &buffer, 1) == 0);
  const int file = memfd_create("file", 0);
  for (uint64_t salt = 2; salt < 5; ++salt) {
    region.fill(salt, pinned);
    CHECK(pwrite(file, region.at(pinned), buffer.iov_len, 0) == pinned * page);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), file, region.start, buffer.iov_len, 0, 0);
    CHECK(submit_and_wait(ring) == pinned * page);
    CHECK(region.holds(salt + pinned, 0, pinned));
  }
  CHECK(io_uring_unregister_buffers(&ring) == 0);
  for (int round = 0; region.is_resident(0); ++round) CHECK((region.churn(), round < 1000));
  CHECK(region.holds(4 + pinned, 0, pinned));
  CHECK(region.counter("peak_local_bytes") <= Region::local_pages * page);
}

void add_filter(std::span<sock_filter> code) {
  const sock_fprog filter{static_cast<unsigned short>(code.size()), code.data()};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

// On this thread and those that it starts, as a container does.
void forbid(uint32_t call) {
  std::array<sock_filter, 4> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  add_filter(code);
}

void page_without(std::initializer_list<uint32_t> calls) {
  for (const uint32_t call : calls) forbid(call);
  const Region region;
  region.fill(1);
  CHECK(region.holds(1));
}

SCENARIO(alone_without_vmsplice) { page_without({SYS_vmsplice}); }
SCENARIO(alone_without_mbind) { page_without({SYS_mbind}); }
SCENARIO(alone_without_either) { page_without({SYS_vmsplice, SYS_mbind}); }

constexpr uint32_t passed_on = 0x5eed;  // in an argument that madvise() ignores

// Calls instead(start, bytes) in place of each madvise() with that advice on this thread. It must succeed.
void intercept_advice(uint32_t advice, std::function<void(char*, size_t)> instead) {
  static std::function<void(char*, size_t)> hook;
  hook = std::move(instead);
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    hook(reinterpret_cast<char*>(registers[REG_RDI]), registers[REG_RSI]);
    registers[REG_RAX] = 0;
  };
  std::array<sock_filter, 8> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 5),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, advice, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[3])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, passed_on, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  CHECK(sigaction(SIGSYS, &action, nullptr) == 0);
  add_filter(code);
}

// io_uring lets go of a buffer without marking it dirty. Here it writes and lets go at the worst moment for a
// kernel without UFFDIO_MOVE: after the pager has copied the page, and before Linux discards it.
SCENARIO(alone_buffer_released_during_its_eviction) {
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) return void(std::puts("skip: io_uring is not allowed here"));
  const Region region;
  const uint64_t written = 77;
  const int file = memfd_create("file", 0);
  CHECK(write(file, &written, sizeof(written)) == sizeof(written));
  region.word(0) = 1;
  const iovec buffer{region.start, page};
  CHECK(io_uring_register_buffers(&ring, &buffer, 1) == 0);

  volatile bool is_released = false;
  const auto write_and_release = [&] {
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), file, region.start, sizeof(written), 0, 0);
    CHECK(submit_and_wait(ring) == sizeof(written) && io_uring_unregister_buffers(&ring) == 0);
    is_released = true;
  };
  intercept_advice(MADV_PAGEOUT, [&](const char* start, size_t bytes) {
    if (start == region.start && !is_released) write_and_release();
    CHECK(raw_syscall(SYS_madvise, start, bytes, MADV_PAGEOUT, passed_on) == 0);
  });
  region.fill(1, 1);
  CHECK(region.counter("evictions") > Region::local_pages);
  if (!is_released) write_and_release();
  for (int round = 0; region.is_resident(0); ++round) CHECK((region.churn(), round < 1000));
  CHECK(region.word(0) == written && region.holds(1, 1));
}

// A direct read that ended just before MADV_FREE is in the page alone, until the pager has copied it again.
SCENARIO(alone_freed_pages_outlast_reclaim) {
  const Region region;
  volatile size_t calls = 0;
  intercept_advice(MADV_FREE, [&](char* start, size_t bytes) {
    for (const int advice : {MADV_FREE, MADV_PAGEOUT})
      CHECK(raw_syscall(SYS_madvise, start, bytes, advice, passed_on) == 0);
    CHECK(region.is_resident((start - region.start) / page));
    calls = calls + 1;
    if (calls == 8) std::puts("passed"), std::fflush(stdout), _exit(0);  // no page would ever leave
  });
  region.fill(1);
  CHECK(calls == 8);
}

// Linux would discard a freed page that is read-only as soon as a write to disk had let go of it.
SCENARIO(alone_read_only_pages_are_not_freed) {
  const Region region;
  region.fill(1, 0, 8);
  CHECK(mprotect(region.start, 8 * page, PROT_READ) == 0);
  intercept_advice(MADV_FREE, [&](char* start, size_t bytes) {
    CHECK(start >= region.at(8) && raw_syscall(SYS_madvise, start, bytes, MADV_FREE, passed_on) == 0);
  });
  region.fill(1, 8, 3 * Region::local_pages);
  CHECK(!region.is_resident(0) && region.holds(1, 0, 8));
}

// The pages are in the device's hands while another thread's faults evict all that they can.
SCENARIO(direct_reads) {
  constexpr size_t count = 32;
  const int file = open("direct", O_RDWR | O_CREAT | O_DIRECT, 0600);
  if (file < 0) return void(std::puts("skip: this folder has no O_DIRECT"));
  const Region region;
  region.fill(1);
  for (size_t first = 0; first < 8 * count; first += count)
    CHECK(write(file, region.at(first), count * page) == count * page);
  std::atomic<bool> done{false};
  std::thread evictor([&] {
    while (!done) region.churn();
  });
  for (size_t round = 0, served = 0; served < 60; ++round) {
    const size_t from = round % 8 * count;
    region.fill(0, 0, count);
    const auto got = raw_syscall(SYS_pread64, file, region.start, count * page, from * page);
    CHECK(got > 0 || got == -EFAULT);  // without privilege, if a page has left again already
    CHECK(region.holds(from + 1, 0, std::max<ssize_t>(got, 0) / page));
    served += got > 0 ? 1 : 0;
  }
  done = true;
  evictor.join();
}

// 9p lets go without marking a page dirty, so a read that ended just before MADV_PAGEOUT would be lost.
SCENARIO(alone_pages_are_not_freed_beside_9p) {
  intercept_advice(MADV_PAGEOUT, [](const char* /*start*/, size_t /*bytes*/) { _exit(2); });
  direct_reads();
}

}  // namespace
