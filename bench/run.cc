// The programs that `bench run` times. Each line of input gets one sample: its nanoseconds, and a floor's
// misses.
//
//   bench-run reader PAGES                        an ordinary program, for `farseal run`
//   bench-run together|apart|spinning PAGES       the floor, with its handler on the reader's core or another
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <iostream>
#include <random>

#include "base/posix/error.h"
#include "base/posix/mapping.h"
#include "bench/cores.h"
#include "bench/measure.h"
#include "linux/descriptors.h"

namespace farseal::bench {
namespace {

constexpr size_t reads_per_sample = 4000;
constexpr size_t page_words = page_bytes / sizeof(u64);
constexpr size_t batch = 64;

std::atomic<u64> misses;

void drop(std::span<iovec> pages, int own_process) {
  if (syscall(SYS_process_madvise, own_process, pages.data(), pages.size(), MADV_DONTNEED, 0) > 0) return;
  for (const iovec& page : pages) madvise(page.iov_base, page.iov_len, MADV_DONTNEED);
}

// UFFDIO_COPY from one cached page, and the oldest pages dropped together. No transfer, cipher or table.
[[noreturn]] void handle(int faults, size_t local_pages) {
  alignas(page_bytes) static const std::array<u64, page_words> contents{1};
  const posix::Descriptor own_process = linux_host::open_pidfd(getpid());
  std::vector<iovec> resident(round_down(local_pages, batch));
  for (uffd_msg message{};;) {
    if (read(faults, &message, sizeof(message)) < 0) continue;
    const u64 address = message.arg.pagefault.address;
    const size_t place = misses % resident.size();
    if (misses++ >= resident.size() && place % batch == 0)
      drop(std::span(resident).subspan(place, batch), own_process.get());
    resident[place] = {reinterpret_cast<void*>(address), page_bytes};
    uffdio_copy copy{address, reinterpret_cast<u64>(contents.data()), page_bytes, 0, 0};
    ioctl(faults, UFFDIO_COPY, &copy);
  }
}

void start_floor(const posix::Mapping& region, const std::string& placement) {
  const int flags = UFFD_USER_MODE_ONLY | (placement == "spinning" ? O_NONBLOCK : 0);
  const auto faults = static_cast<int>(posix::checked(syscall(SYS_userfaultfd, flags), "use userfaultfd"));
  uffdio_api api{UFFD_API, 0, 0};
  uffdio_register watch{
      {reinterpret_cast<u64>(region.data()), region.size()}, UFFDIO_REGISTER_MODE_MISSING, 0};
  posix::checked(ioctl(faults, UFFDIO_API, &api) | ioctl(faults, UFFDIO_REGISTER, &watch), "use userfaultfd");
  const auto start = [&] { return std::thread(handle, faults, region.size() / page_bytes / 5); };
  if (placement == "together") posix::pin_thread(pthread_self(), sched_getcpu());
  (placement == "together" ? start() : with_server_on_its_own_core(start)).detach();
}

void run(const std::string& role, size_t pages) {
  const posix::Mapping region = posix::Mapping::anonymous(pages * page_bytes);
  auto* words = reinterpret_cast<volatile u64*>(region.data());
  const u64 step = role == "reader" ? 1 : 0;
  if (step == 0) start_floor(region, role);
  const auto check = [&](size_t page) {
    if (words[page * page_words] != page * step + 1) posix::fail("read a wrong word");
  };
  for (size_t page = 0; page < pages * step; ++page) words[page * page_words] = page + 1;
  for (size_t page = 0; page < pages / 4; ++page) check(page);  // so that none is dirty, and each miss evicts

  std::mt19937_64 random(1);
  for (std::string line; std::getline(std::cin, line);) {
    const u64 before = misses;
    const double ns = nanoseconds_each(reads_per_sample, [&](size_t /*read*/) { check(random() % pages); });
    std::cout << static_cast<u64>(ns * reads_per_sample) << " " << misses - before << std::endl;
  }
  _exit(0);
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  return farseal::bench::report_failure([=] {
    if (argc != 3) farseal::posix::fail("this program is for `farseal bench run` to start");
    farseal::bench::run(argv[1], std::stoull(argv[2]));
  });
}
