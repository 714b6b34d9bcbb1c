// The programs that `bench run` times. Each line of input gets one sample: its nanoseconds, and a floor's
// misses.
//
//   bench-run reader WORK PAGES                    an ordinary program, for `farseal run`
//   bench-run together|apart|spinning WORK PAGES   the floor, with its handler on the reader's core or
//   another
//
// WORK is `clean` for uniform reads, `dirty` for a write after each, or `pair` for two threads that read. For
// a reader, it may also be `map` or `spawn`, which need no paging.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <cstring>
#include <iostream>
#include <random>

#include "base/posix/error.h"
#include "base/posix/mapping.h"
#include "bench/cores.h"
#include "bench/measure.h"
#include "bench/thread_pair.h"
#include "linux/descriptors.h"

namespace farseal::bench {
namespace {

constexpr size_t reads_per_sample = 4000;
constexpr size_t page_words = page_bytes / sizeof(u64);
constexpr size_t batch = 64;

// One thread's pages, and the floor's count of its misses.
struct alignas(cache_line_bytes) Part {
  posix::Mapping region;
  std::mt19937_64 random;
  std::atomic<u64> misses;
};

void drop(std::span<iovec> pages, int own_process) {
  if (syscall(SYS_process_madvise, own_process, pages.data(), pages.size(), MADV_DONTNEED, 0) > 0) return;
  for (const iovec& page : pages) madvise(page.iov_base, page.iov_len, MADV_DONTNEED);
}

// UFFDIO_COPY from one cached page, and the oldest pages dropped together. Dirty ones are first copied to one
// cached page. No transfer, cipher, write protection or table.
[[noreturn]] void handle(int faults, Part& part, bool saves_pages) {
  alignas(page_bytes) static const std::array<u64, page_words> contents{1};
  std::vector<u8> saved(page_bytes);
  const posix::Descriptor own_process = linux_host::open_pidfd(getpid());
  std::vector<iovec> resident(round_down(part.region.size() / page_bytes / 5, batch));
  for (uffd_msg message{};;) {
    if (read(faults, &message, sizeof(message)) < 0) continue;
    const u64 address = message.arg.pagefault.address;
    const size_t place = part.misses % resident.size();
    if (part.misses++ >= resident.size() && place % batch == 0) {
      const auto oldest = std::span(resident).subspan(place, batch);
      for (const iovec& page : oldest.first(saves_pages ? batch : 0)) {
        std::memcpy(saved.data(), page.iov_base, page_bytes);
        asm volatile("" : : "r"(saved.data()) : "memory");
      }
      drop(oldest, own_process.get());
    }
    resident[place] = {reinterpret_cast<void*>(address), page_bytes};
    uffdio_copy copy{address, reinterpret_cast<u64>(contents.data()), page_bytes, 0, 0};
    ioctl(faults, UFFDIO_COPY, &copy);
  }
}

void start_floor(Part& part, const std::string& placement, bool saves_pages, size_t core) {
  const int flags = UFFD_USER_MODE_ONLY | (placement == "spinning" ? O_NONBLOCK : 0);
  const auto faults = static_cast<int>(posix::checked(syscall(SYS_userfaultfd, flags), "use userfaultfd"));
  uffdio_api api{UFFD_API, 0, 0};
  uffdio_register watch{
      {reinterpret_cast<u64>(part.region.data()), part.region.size()}, UFFDIO_REGISTER_MODE_MISSING, 0};
  posix::checked(ioctl(faults, UFFDIO_API, &api) | ioctl(faults, UFFDIO_REGISTER, &watch), "use userfaultfd");
  const auto start = [&] { return std::thread(handle, faults, std::ref(part), saves_pages); };
  if (placement == "together") posix::pin_thread(pthread_self(), cpus_at_start().at(core));
  (placement == "together" ? start() : with_server_on_its_own_core(start)).detach();
}

[[noreturn]] void answer_lines(const std::function<void()>& sample, const std::function<u64()>& count) {
  for (std::string line; std::getline(std::cin, line);) {
    const u64 before = count();
    const double ns = nanoseconds_each(1, [&](size_t /*once*/) { sample(); });
    std::cout << static_cast<u64>(ns) << " " << count() - before << std::endl;
  }
  _exit(0);
}

void map_and_unmap() {
  void* start = mmap(nullptr, 256 * kib, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) posix::fail("cannot map memory");
  for (const size_t page : {0, 32}) static_cast<volatile u8*>(start)[page * page_bytes] = 1;
  munmap(start, 256 * kib);
}

void spawn_and_wait() {
  std::array<char*, 2> words{const_cast<char*>("true"), nullptr};
  const pid_t child = posix::checked(fork(), "fork");
  if (child == 0) _exit(execv("/bin/true", words.data()));
  if (int status = 0; waitpid(child, &status, 0) != child || status != 0) posix::fail("/bin/true failed");
}

[[noreturn]] void repeat(void (*operation)(), u64 times) {
  u64 done = 0;
  answer_lines(
      [&] {
        for (u64 left = times; left > 0; --left, ++done) operation();
      },
      [&] { return done; });
}

void run(const std::string& role, const std::string& work, size_t all_pages) {
  if (work == "map") repeat(map_and_unmap, 1000);
  if (work == "spawn") repeat(spawn_and_wait, 30);
  cpus_at_start();
  std::optional<ThreadPair> pair;
  if (work == "pair") pair.emplace();
  const auto on_each_thread = [&](const std::function<void(size_t)>& job) { pair ? pair->run(job) : job(0); };
  const size_t pages = all_pages / (pair ? 2 : 1);
  const u64 step = role == "reader" ? 1 : 0;
  const bool writes = work == "dirty";
  std::array<Part, 2> parts{};
  const auto visit = [&](Part& part, size_t page) {
    auto* words = reinterpret_cast<volatile u64*>(part.region.data()) + page * page_words;
    if (*words != page * step + 1) posix::fail("read a wrong word");
    if (writes) words[1] = words[1] + 1;
  };
  const auto visit_at_random = [&](size_t thread) {
    for (size_t read = 0; read < reads_per_sample; ++read)
      visit(parts[thread], parts[thread].random() % pages);
  };

  on_each_thread([&](size_t thread) {
    Part& part = parts[thread];
    part.region = posix::Mapping::anonymous(pages * page_bytes);
    part.random.seed(thread + 1);
    if (step == 0) start_floor(part, role, writes, thread);
    for (size_t page = 0; page < pages * step; ++page)
      reinterpret_cast<volatile u64*>(part.region.data())[page * page_words] = page + 1;
    // So that each miss evicts a page like itself.
    for (size_t page = 0; page < pages / 4; ++page) visit(part, page);
    for (size_t done = 0; done < std::min<size_t>(pages / 2, 32 * kib); done += reads_per_sample)
      visit_at_random(thread);
  });
  answer_lines([&] { on_each_thread(visit_at_random); }, [&] { return parts[0].misses + parts[1].misses; });
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  return farseal::bench::report_failure([=] {
    if (argc != 4) farseal::posix::fail("this program is for `farseal bench run` to start");
    farseal::bench::run(argv[1], argv[2], std::stoull(argv[3]));
  });
}
