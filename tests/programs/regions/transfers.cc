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
#include <fstream>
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

SCENARIO(alone_without_mbind) {
  forbid(SYS_mbind);
  const Region region;
  region.fill(1);
  CHECK(region.holds(1));
}

SCENARIO(alone_read_only_pages_stay_without_mbind) {
  forbid(SYS_mbind);
  const Region region;
  region.fill(1, 0, 8);
  CHECK(mprotect(region.start, 8 * page, PROT_READ) == 0);
  region.fill(1, 8);
  CHECK(region.is_resident(0) && region.holds(1));
}

// A pipe holds a page by a plain reference, as NFS does in a direct read. Returns its reading end.
int splice_into_a_pipe(char* start) {
  std::array<int, 2> ends{};
  const iovec bytes{start, page};
  CHECK(pipe(ends.data()) == 0 && vmsplice(ends[1], &bytes, 1, 0) == page);
  CHECK(raw_syscall(SYS_madvise, start, page, MADV_PAGEOUT) == 0);  // with swap, Linux unmaps it all the same
  return ends[0];
}

uint64_t drain(int pipe) {
  std::array<uint64_t, page / sizeof(uint64_t)> words{};
  CHECK(read(pipe, words.data(), page) == page);
  return words[0];
}

SCENARIO(alone_spliced_page_stays) {
  const Region region;
  region.fill(1, 0, 8);
  const int pipe = splice_into_a_pipe(region.at(3));
  region.fill(1, 8);
  CHECK(region.is_resident(3) && !region.is_resident(2) && !region.is_resident(4));
  region.word(3) = 77;
  CHECK(drain(pipe) == 77);
  for (int round = 0; region.is_resident(3); ++round) CHECK((region.churn(), round < 1000));
  CHECK(region.word(3) == 77 && region.holds(1, 4));
}

// Answers for Linux, with success, wherever this thread makes the call with a fifth argument of 0.
void intercept(uint32_t call, std::function<void()> action) {
  static std::function<void()> hook;
  hook = std::move(action);
  struct sigaction handling {};
  handling.sa_flags = SA_SIGINFO;
  handling.sa_sigaction = [](int, siginfo_t*, void* context) {
    hook();
    static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RAX] = 0;
  };
  std::array<sock_filter, 6> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[4])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  CHECK(sigaction(SIGSYS, &handling, nullptr) == 0);
  add_filter(code);
}

// Linux cannot move the page back then, so the pager has to wait for its holder.
void protect_a_held_page_that_has_been_moved(bool is_ever_released) {
  const Region region;
  region.fill(1, 0, 8);
  const int pipe = splice_into_a_pipe(region.start);
  std::atomic<bool> is_protected{false};
  const std::jthread holder([&] {
    while (!is_protected) usleep(1000);
    usleep(20'000);
    if (is_ever_released) drain(pipe);
  });
  intercept(SYS_get_mempolicy, [&] {  // which asks whether moved pages may be tested
    if (is_protected || region.is_resident(0)) return;
    CHECK(raw_syscall(SYS_mprotect, region.start, page, PROT_READ) == 0);
    is_protected = true;
  });
  region.fill(1, 8);
  CHECK(is_protected && !region.is_resident(0) && region.holds(1));
}

SCENARIO(alone_moved_page_is_protected_and_released) { protect_a_held_page_that_has_been_moved(true); }
SCENARIO(stopped_by_a_moved_page_that_is_protected_and_held) {
  protect_a_held_page_that_has_been_moved(false);
}

SCENARIO(stopped_by_a_holder_that_comes_after_protection) {
  const Region region;
  region.fill(1, 0, 8);
  volatile bool is_held = false;
  intercept(SYS_getrusage, [&] {  // which comes just before the first copy
    if (!std::exchange(is_held, true)) splice_into_a_pipe(region.start);
  });
  region.fill(1, 8);
}

SCENARIO(alone_no_huge_pages_and_own_policies) {
  const Region region;
  CHECK(madvise(region.start, Region::bytes, MADV_HUGEPAGE) == 0);
  const auto region_address = reinterpret_cast<uint64_t>(region.start);
  std::ifstream maps("/proc/self/smaps");
  std::string line;
  while (std::getline(maps, line) && std::strtoull(line.c_str(), nullptr, 16) != region_address) continue;
  while (std::getline(maps, line) && !line.starts_with("VmFlags:")) continue;
  CHECK(line.find(" nh") != std::string::npos);
  check_that_policies_outlast(region.start, [&] { region.fill(1); });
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

}  // namespace
