// The program that `bench guest` times, under Farseal's kernel and under Linux.
//
//   bench-guest PAGES [faults]
//
// Each line of input is a number of uniform reads. The answer is their nanoseconds and, with `faults`, the
// major faults among them. Last come the nanoseconds that Farseal's kernel spent spinning meanwhile, or 0.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "base/bytes.h"

namespace farseal::bench {
namespace {

constexpr size_t page_words = page_bytes / sizeof(u64);

// "far page". It starts every page, so that the host can look for plaintext on a swap disk.
constexpr u64 marker = 0x6567'6170'2072'6166;

[[noreturn]] void fail(const char* what) {
  std::fprintf(stderr, "farseal: %s\n", what);
  std::exit(1);
}

// SplitMix64's output function: consecutive numbers give words that do not compress.
u64 scrambled(u64 number) {
  number *= 0x9e37'79b9'7f4a'7c15;
  number = (number ^ number >> 30) * 0xbf58'476d'1ce4'e5b9;
  number = (number ^ number >> 27) * 0x94d0'49bb'1331'11eb;
  return number ^ number >> 31;
}

u64 word_at(size_t index) { return index % page_words == 0 ? marker : scrambled(index); }

long major_faults() {
  rusage usage{};
  if (getrusage(RUSAGE_SELF, &usage) != 0) fail("cannot count faults");
  return usage.ru_majflt;
}

// It touches no memory but the stack, since a miss here would be counted against the reads.
u64 spinning_ns() {
  const int file = open("/proc/spinning_ns", O_RDONLY);
  std::array<char, 32> digits{};
  if (file >= 0 && (read(file, digits.data(), digits.size()) <= 0 || close(file) != 0))
    fail("cannot read the time spent spinning");
  u64 ns = 0;
  std::from_chars(digits.begin(), digits.end(), ns);
  return ns;
}

void run(size_t pages, bool counts_faults) {
  const size_t count = pages * page_words;
  if (count == 0) fail("the region needs a page at least");
  void* region =
      mmap(nullptr, pages * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED) fail("cannot map the region");
  auto* words = static_cast<volatile u64*>(region);
  const auto check = [&](size_t index) {
    if (words[index] != word_at(index)) fail("read a wrong word");
  };
  for (size_t index = 0; index < count; ++index) words[index] = word_at(index);
  // Twice what can be local, so that the dirty pages have left and each later miss evicts a clean one.
  for (size_t page = 0; page < pages * 2 / 5; ++page) check(page * page_words + 1);

  u64 draws = count;
  for (std::array<char, 32> line{}; std::fgets(line.data(), line.size(), stdin) != nullptr;) {
    const u64 reads = std::strtoull(line.data(), nullptr, 10);
    const long before = counts_faults ? major_faults() : 0;
    const u64 spun_before = spinning_ns();
    const auto start = std::chrono::steady_clock::now();
    for (u64 read = 0; read < reads; ++read) check(scrambled(++draws) % count);
    const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
    const u64 spun = spinning_ns() - spun_before;
    std::printf("%ld %ld %lu\n", elapsed.count(), counts_faults ? major_faults() - before : 0, spun);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) farseal::bench::fail("this program is for `farseal bench guest` to start");
  farseal::bench::run(std::strtoull(argv[1], nullptr, 10), argc == 3);
}
