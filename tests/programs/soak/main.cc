// soak SEED [NAME=VALUE]...: threads write far memory at random and check all that they read against a model,
// until the input ends. Each line of input gets a number for an answer:
//   steps N       once every thread has taken N more steps
//   hurry N       at once, while every thread takes N more steps; between commands they go slowly
//   rest 1|0      once the threads have stopped touching their memory, or have begun again
//   pin 1|0       how often the kernel has written to pinned memory, once the threads have begun or ceased to
//   pin some can_pin 0     1 if io_uring is allowed check 0       once every thread has checked all its bytes
//   COUNTER 0     the pager's counter
#include <atomic>
#include <cinttypes>
#include <deque>
#include <iostream>
#include <numeric>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/programs/check.h"
#include "tests/programs/soak/memory.h"
#include "tests/programs/soak/pinned_buffer.h"

namespace {

constexpr size_t thread_count = 2;
constexpr size_t regions_per_thread = 2;
constexpr size_t region_bytes = 1280 << 10;  // more than an extent, and out of step with them
constexpr size_t cell_words = 40;            // so that cells straddle pages
constexpr size_t cell_count = region_bytes / sizeof(uint64_t) / cell_words;
constexpr size_t pinned_cells = 200;

std::atomic<uint64_t> pinned_writes{0};

// The model is a version for each cell, from which the cell's words follow. Version 0 is zeros.
class Region {
 public:
  Region() { CHECK(words_ != nullptr); }
  Region(const Region&) = delete;
  ~Region() {
    unpin();
    unmap_region(const_cast<uint64_t*>(words_), region_bytes);
  }

  void check(size_t first, size_t count) const {
    for (size_t index = first * cell_words; index < (first + count) * cell_words; ++index) {
      if (const uint64_t found = words_[index]; found != expected(index)) {
        std::fprintf(stderr, "WRONG BYTES at %p: %" PRIx64 " for %" PRIx64 "\n", &words_[index], found,
                     expected(index));
        std::_Exit(1);
      }
    }
  }

  // The versions may be far too. Their sum is not, so a page of them cannot go back in step with its cells.
  void check_all() const {
    CHECK(std::accumulate(versions_.begin(), versions_.end(), uint64_t{0}) == sum_of_versions_);
    check(0, cell_count);
  }

  void write(size_t first, size_t count, uint64_t version) {
    set_versions(first, count, version);
    for (size_t index = first * cell_words; index < (first + count) * cell_words; ++index)
      words_[index] = expected(index);
  }

  // The kernel writes some cells, which stay pinned until unpin(). If their pages had been evicted, it would
  // write to frames that the program no longer sees.
  void write_pinned(std::mt19937_64& random) {
    if (!pinned_) {
      first_pinned_ = random() % (cell_count - pinned_cells);
      pinned_.emplace(const_cast<uint64_t*>(words_) + first_pinned_ * cell_words,
                      pinned_cells * cell_words * sizeof(uint64_t));
    }
    set_versions(first_pinned_, pinned_cells, random());
    std::vector<uint64_t> words(pinned_cells * cell_words);
    for (size_t index = first_pinned_ * cell_words; uint64_t & word : words) word = expected(index++);
    pinned_->receive(words.data());
    ++pinned_writes;
  }
  void unpin() { pinned_.reset(); }

 private:
  void set_versions(size_t first, size_t count, uint64_t version) {
    for (size_t cell = first; cell < first + count; ++cell)
      sum_of_versions_ += version - std::exchange(versions_[cell], version);
  }
  uint64_t expected(size_t index) const { return versions_[index / cell_words] * (2 * index + 1); }

  volatile uint64_t* words_ = static_cast<uint64_t*>(map_region(region_bytes));
  std::vector<uint64_t> versions_ = std::vector<uint64_t>(cell_count);
  uint64_t sum_of_versions_ = 0;
  std::optional<PinnedBuffer> pinned_;
  size_t first_pinned_ = 0;
};

class Writer {
 public:
  explicit Writer(uint64_t seed) : thread_([this, seed](const std::stop_token& stop) { run(seed, stop); }) {}

  std::atomic<uint64_t> steps_wanted{0};
  std::atomic<bool> check_wanted{false};
  std::atomic<bool> pins{false};
  std::atomic<bool> rest_wanted{false};
  std::atomic<bool> is_resting{false};

 private:
  void run(uint64_t seed, const std::stop_token& stop) {
    std::mt19937_64 random(seed);
    std::deque<Region> regions;
    const auto add_region = [&] {
      regions.emplace_back().write(0, cell_count - random() % (cell_count / 8), random());
    };
    while (regions.size() < regions_per_thread) add_region();
    for (bool last = false; !last;) {
      last = stop.stop_requested();
      if (last || check_wanted) {
        for (const Region& region : regions) region.check_all();
        check_wanted = false;
      }
      is_resting = rest_wanted.load();
      if (is_resting || steps_wanted == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      if (is_resting) continue;
      if (!pins) {
        for (Region& region : regions) region.unpin();
      } else if (random() % 128 == 0) {
        regions.front().write_pinned(random);
      }
      if (random() % 2000 == 0) {
        regions.pop_front();
        add_region();
      }
      step(regions[random() % regions.size()], random);
      if (steps_wanted > 0) --steps_wanted;
    }
  }

  // Now and then a long run, which is prefetched.
  static void step(Region& region, std::mt19937_64& random) {
    const size_t count = 1 + random() % (random() % 64 == 0 ? 512 : 8);
    const size_t first = random() % (cell_count - count + 1);
    const uint64_t choice = random() % 4;
    if (choice != 0) region.check(first, count);
    if (choice != 1) region.write(first, count, random());
  }

  std::jthread thread_;
};

uint64_t obey(std::deque<Writer>& writers, const std::string& command, uint64_t count) {
  if (command == "can_pin") return PinnedBuffer::is_allowed() ? 1 : 0;
  for (Writer& writer : writers) {
    if (command == "steps" || command == "hurry") {
      writer.steps_wanted = count;
    } else if (command == "check") {
      writer.check_wanted = true;
    } else if (command == "rest") {
      writer.rest_wanted = count != 0;
    } else if (command == "pin") {
      writer.pins = count != 0;
    } else {
      return read_counter(command.c_str());
    }
  }
  for (const Writer& writer : writers) {
    while ((command == "steps" && writer.steps_wanted > 0 && !writer.is_resting) || writer.check_wanted ||
           writer.is_resting != writer.rest_wanted)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return pinned_writes;
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc >= 2);
  open_memory({argv + 2, argv + argc});
  std::deque<Writer> writers;
  while (writers.size() < thread_count) writers.emplace_back(std::stoull(argv[1]) + writers.size());
  std::string command;
  for (uint64_t count = 0; std::cin >> command >> count;)
    std::cout << obey(writers, command, count) << std::endl;
  writers.clear();
  close_memory();
}
