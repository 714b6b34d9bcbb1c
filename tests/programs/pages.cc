// Works on a far region as its standard input says, and prints "done" after each command.
#include <poll.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <iostream>
#include <random>
#include <thread>
#include <vector>

#include "farseal.h"
#include "tests/programs/check.h"

namespace {

constexpr size_t page_bytes = 4096;
constexpr size_t page_words = page_bytes / sizeof(uint64_t);

farseal_pager* pager;
volatile uint64_t* words;
size_t page_count;

volatile uint64_t* map_pages(size_t count) {
  void* region = farseal_map(pager, count * page_bytes);
  CHECK(region != nullptr);
  return static_cast<uint64_t*>(region);
}

void unmap(volatile uint64_t* region) { CHECK(farseal_unmap(pager, const_cast<uint64_t*>(region)) == 0); }

// Even words spell a marker for the tests to search the memory node for. Generation 0 is zeros.
uint64_t expected_word(size_t index, uint64_t generation) {
  uint64_t marker = 0;
  std::memcpy(&marker, "SECRET!!", sizeof(marker));
  return generation == 0 ? 0 : index % 2 == 0 ? marker : index << 8 | generation;
}

void fill(uint64_t generation) {
  for (size_t index = 0; index < page_count * page_words; ++index)
    words[index] = expected_word(index, generation);
}

void check(uint64_t generation) {
  for (size_t index = 0; index < page_count * page_words; ++index)
    CHECK(words[index] == expected_word(index, generation));
}

// Pushes everything else out of local memory with pages that are only read, so take no room on the node.
void evict(size_t count) {
  volatile uint64_t* scratch = map_pages(count);
  for (size_t page = 0; page < count; ++page) CHECK(scratch[page * page_words] == 0);
  unmap(scratch);
}

// Threads race on the same pages. Each owns one word of every page and remembers what it holds, and all of
// them count in a word that they share. The region must be zeros.
void race(size_t thread_count, size_t steps) {
  std::atomic<uint64_t> increments{0};
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (size_t own = 1; own <= thread_count; ++own) {
    threads.emplace_back([&increments, own, steps] {
      std::mt19937_64 random(own);
      std::vector<uint64_t> model(page_count);
      for (size_t step = 0; step < steps; ++step) {
        const size_t page = random() % page_count;
        CHECK(words[page * page_words + own] == model[page]);
        if (random() % 2 == 0) continue;
        words[page * page_words + own] = model[page] = random();
        __atomic_fetch_add(&words[page * page_words], 1, __ATOMIC_RELAXED);
        ++increments;
      }
    });
  }
  threads.clear();
  uint64_t total = 0;
  for (size_t page = 0; page < page_count; ++page) total += words[page * page_words];
  CHECK(total == increments);
}

// One instruction that needs four pages at once: both its operands straddle a boundary.
void straddle(size_t thread_count) {
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (size_t first = 0; first < thread_count; ++first) {
    threads.emplace_back([first, thread_count] {
      for (size_t page = 4 * first; page + 4 <= page_count; page += 4 * thread_count) {
        auto* from = reinterpret_cast<volatile char*>(&words[(page + 1) * page_words]) - 4;
        auto* to = from + 2 * page_bytes;
        asm volatile("movsq" : "+S"(from), "+D"(to) : : "memory");
        CHECK(std::equal(from - 8, from, to - 8));
      }
    });
  }
}

void touch_spread(size_t count) {
  const size_t stride = page_count / count * page_words;
  for (size_t index = 0; index < count; ++index) words[index * stride] = index + 1;
  for (size_t index = 0; index < count; ++index) CHECK(words[index * stride] == index + 1);
}

// Returns to a few pages all the time while it streams through the rest.
void hot_and_cold(size_t hot_pages) {
  for (size_t page = hot_pages; page < page_count; ++page) {
    (void)words[page * page_words];
    (void)words[page % hot_pages * page_words];
  }
}

// Rewrites and checks whole pages at random, on several threads, until there is more input. Then it checks
// every byte. The region must be zeros, or as the last churn left it.
void churn(size_t thread_count) {
  static std::vector<uint64_t> generations(page_count);
  const auto verify = [&](size_t page) {
    for (size_t index = page * page_words; index < (page + 1) * page_words; ++index)
      CHECK(words[index] == expected_word(index, generations[page]));
  };
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (size_t own = 0; own < thread_count; ++own) {
    threads.emplace_back([&, own](const std::stop_token& stop) {
      for (std::mt19937_64 random(own); !stop.stop_requested();) {
        const size_t page = random() % (page_count / thread_count) * thread_count + own;
        verify(page);
        if (random() % 4 == 0) continue;
        ++generations[page];
        for (size_t index = page * page_words; index < (page + 1) * page_words; ++index)
          words[index] = expected_word(index, generations[page]);
      }
    });
  }
  std::string stop;
  std::cin >> stop;
  threads.clear();
  for (size_t page = 0; page < page_count; ++page) verify(page);
}

uint64_t counter(const char* name) {
  uint64_t value = 0;
  CHECK(farseal_counter(pager, name, &value) == 0);
  return value;
}

void race_while_resizing(size_t thread_count, size_t steps) {
  const std::jthread resizer([](const std::stop_token& stop) {
    for (size_t turn = 0; turn < 8 || !stop.stop_requested(); ++turn) {
      const uint64_t bytes = std::array{64, 3072, 300, 1024, 100}[turn % 5] * page_bytes;
      CHECK(farseal_resize(pager, bytes) == 0);
      CHECK(counter("cap_bytes") == bytes);
      usleep(2000);
    }
    CHECK(farseal_resize(pager, 1) == -1 && std::strstr(farseal_error(), "256 KiB") != nullptr);
  });
  race(thread_count, steps);
}

// One page in every `stride` must cost less than 5% in tables.
void touch_sparsely(size_t count, size_t stride) {
  volatile uint64_t* region = map_pages(count * stride);
  const uint64_t before = counter("metadata_bytes");
  for (size_t index = 0; index < count; ++index) region[index * stride * page_words] = index + 1;
  for (size_t index = 0; index < count; ++index) CHECK(region[index * stride * page_words] == index + 1);
  CHECK(counter("metadata_bytes") - before < count * page_bytes / 20);
}

// With arguments it starts its own pager: MEMNODES REPLICAS TIMEOUT_MS CRYPTO LOCAL_BYTES [CREDENTIAL].
// MEMNODES may end with a pool's URL.
farseal_pager* open_pager(int argc, char** argv) {
  if (argc < 6) return farseal_open(nullptr);
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.pool = std::strstr(argv[1], "etcd");
  const std::string named(argv[1], options.pool != nullptr ? options.pool - argv[1] : std::strlen(argv[1]));
  options.memnodes = named.c_str();
  options.replicas = std::stoull(argv[2]);
  options.timeout_ns = std::stoull(argv[3]) * 1'000'000;
  options.crypto = argv[4];
  options.local_bytes = std::stoull(argv[5]);
  options.credential = argv[6];
  return farseal_open(&options);
}

}  // namespace

int main(int argc, char** argv) {
  pager = open_pager(argc, argv);
  if (pager == nullptr) {
    std::cerr << "farseal: " << farseal_error() << "\n";
    return 1;
  }
  std::string command;
  for (size_t first = 0, second = 0; std::cin >> command >> first >> second;
       std::cout << "done" << std::endl) {
    if (command == "map") {
      words = map_pages(page_count = first);
    } else if (command == "unmap") {
      unmap(words);
    } else if (command == "fill") {
      fill(first);
    } else if (command == "check") {
      check(first);
    } else if (command == "evict") {
      evict(first);
    } else if (command == "race") {
      race(first, second);
    } else if (command == "race_resizing") {
      race_while_resizing(first, second);
    } else if (command == "sparse") {
      touch_sparsely(first, second);
    } else if (command == "churn") {
      churn(first);
    } else if (command == "counter") {
      std::cin >> command;
      uint64_t value = 0;
      CHECK(farseal_counter(pager, command.c_str(), &value) == 0);
      std::cout << value << " ";
    } else if (command == "fork") {  // a child that lasts until the input is closed
      if (pollfd input{STDIN_FILENO, 0, 0}; fork() == 0) _exit(poll(&input, 1, -1));
    } else if (command == "straddle") {
      straddle(first);
    } else if (command == "spread") {
      touch_spread(first);
    } else if (command == "hint") {
      CHECK(farseal_prefetch(pager, const_cast<uint64_t*>(words) + 1,
                             first * page_bytes - sizeof(uint64_t)) == 0);
      CHECK(farseal_prefetch(pager, nullptr, 1) == -1);
    } else if (command == "hot") {
      hot_and_cold(first);
    } else {
      uint64_t value = 0;
      CHECK(farseal_counter(pager, command.c_str(), &value) == 0);
      CHECK(value >= first);
      CHECK(farseal_counter(pager, "no such counter", &value) == -1);
    }
  }
  farseal_close(pager);
}
