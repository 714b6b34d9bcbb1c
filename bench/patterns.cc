// Access patterns for `farseal bench programs`. An ordinary program: it knows nothing of far memory.
//
//   bench-patterns PATTERN PAGES            makes the accesses, checks each, and prints a checksum
//   bench-patterns PATTERN PAGES --trace    writes their page numbers instead, as little-endian 64-bit words

#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string_view>
#include <vector>

namespace {

constexpr uint64_t page_words = 4096 / sizeof(uint64_t);

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "bench-patterns: %s\n", why);
  std::exit(1);
}

// Each page holds a value in its first word, and in its last a seal that ties the value to that page.
class Memory {
 public:
  explicit Memory(uint64_t pages) {
    void* start = mmap(nullptr, pages * page_words * sizeof(uint64_t), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) fail("cannot map the pages");
    words_ = static_cast<uint64_t*>(start);
  }

  uint64_t read(uint64_t page) {
    const uint64_t value = words_[page * page_words];
    if (words_[(page + 1) * page_words - 1] != seal(page, value)) fail("a page has the wrong contents");
    checksum_ = checksum_ * 31 + value;  // a stale page has a good seal, but changes this
    return value;
  }

  void write(uint64_t page, uint64_t value) {
    words_[page * page_words] = value;
    words_[(page + 1) * page_words - 1] = seal(page, value);
  }

  void finish() const { std::printf("%016lx\n", checksum_); }

 private:
  static uint64_t seal(uint64_t page, uint64_t value) { return (page + 1) * 0x9e3779b97f4a7c15 ^ value; }

  volatile uint64_t* words_;
  uint64_t checksum_ = 0;
};

class Trace {
 public:
  static uint64_t read(uint64_t page) {
    static_assert(std::endian::native == std::endian::little);
    if (std::fwrite(&page, sizeof page, 1, stdout) != 1) fail("cannot write the trace");
    return 0;
  }
  static void write(uint64_t page, uint64_t /*value*/) { read(page); }
  static void finish() {}
};

// The standard fixes mt19937_64's output, but not that of its distributions or of std::shuffle.
class Random {
 public:
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): there are at least ten pages
  uint64_t below(uint64_t limit) { return engine_() % limit; }

  // A rank from 0, with a probability of about 1 / (rank + 1).
  uint64_t zipf(uint64_t ranks) {
    const double uniform = std::ldexp(static_cast<double>(engine_() >> 11), -53);
    return (static_cast<uint64_t>(std::pow(static_cast<double>(ranks + 1), uniform)) - 1) % ranks;
  }

  std::vector<uint32_t> permutation(uint64_t size) {
    std::vector<uint32_t> order(size);
    for (uint32_t next = 0; next < size; ++next) {
      const uint64_t place = below(next + 1);
      order[next] = order[place];
      order[place] = next;
    }
    return order;
  }

 private:
  std::mt19937_64 engine_{1};
};

void run(std::string_view pattern, uint64_t pages, auto memory) {
  Random random;
  const std::vector<uint32_t> scattered = random.permutation(pages);
  for (uint64_t page = 0; page < pages; ++page) memory.write(page, page + 1);

  if (pattern == "zipf" || pattern == "zipf_write") {
    for (uint64_t step = 0; step < 20 * pages; ++step) {
      const uint64_t page = scattered[random.zipf(pages)];
      const uint64_t value = memory.read(page);
      if (pattern == "zipf_write") memory.write(page, value + 1);
    }
  } else if (pattern == "hot_set") {
    const uint64_t hot = pages / 10;
    for (uint64_t step = 0; step < 40 * pages; ++step)
      memory.read(scattered[step % 10 == 0 ? hot + random.below(pages - hot) : random.below(hot)]);
  } else if (pattern == "loop") {
    for (uint64_t step = 0; step < 24 * (pages / 4); ++step) memory.read(scattered[step % (pages / 4)]);
  } else if (pattern == "add") {
    const uint64_t length = pages / 3;
    for (uint64_t step = 0; step < 5 * length; ++step) {
      const uint64_t index = step % length;
      const uint64_t a = memory.read(index);
      memory.write(2 * length + index, a + memory.read(length + index));
    }
    for (uint64_t index = 0; index < length; ++index) memory.read(2 * length + index);
  } else {
    fail("the patterns are zipf, zipf_write, hot_set, loop and add");
  }
  memory.finish();
}

}  // namespace

int main(int argc, char** argv) {
  const bool traced = argc == 4 && std::string_view(argv[3]) == "--trace";
  if (argc != 3 && !traced) fail("usage: bench-patterns PATTERN PAGES [--trace]");
  char* end = nullptr;
  const uint64_t pages = std::strtoull(argv[2], &end, 10);
  if (*end != '\0' || pages < 10 || pages > UINT32_MAX) fail("PAGES must be from 10 to 4294967295");
  if (traced)
    run(argv[1], pages, Trace());
  else
    run(argv[1], pages, Memory(pages));
  if (std::fflush(stdout) != 0) fail("cannot write the output");
}
