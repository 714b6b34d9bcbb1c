// The kernel's own reads and writes of absent pages; threads, signals and descriptors.
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

ssize_t size_of(const Pages& pages) { return static_cast<ssize_t>(pages.bytes()); }

SCENARIO(threads_race_on_the_same_pages) {
  constexpr uint64_t thread_count = 8;
  constexpr uint64_t rounds = 1500;
  const Pages pages = Pages::map(many_pages);
  {
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (uint64_t own = 0; own < thread_count; ++own) {
      threads.emplace_back([&, own] {
        std::mt19937_64 same_in_pairs(own / 2);
        for (uint64_t round = 0; round < rounds; ++round) {
          uint64_t* words = pages.part(same_in_pairs() % many_pages, 1).words;
          const uint64_t mine = std::atomic_ref(words[1 + own]).load();
          CHECK(std::atomic_ref(words[0]).fetch_add(1) >= mine);
          words[1 + own] = mine + 1;
        }
      });
    }
  }
  uint64_t total = 0;
  for (size_t index = 0; index < many_pages * page_words; ++index) total += pages.words[index];
  CHECK(total == 2 * thread_count * rounds);
}

SCENARIO(read_write_and_recv) {
  const Pages source = Pages::map(many_pages).fill(1);
  const Pages sink = Pages::map(many_pages).fill(2);
  const int file = memfd_create("scratch", 0);
  CHECK(write(file, source.words, source.bytes()) == size_of(source));
  CHECK(pread(file, sink.words, sink.bytes(), 0) == size_of(sink));
  sink.check(1);

  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  source.fill(3);
  const std::jthread sender(
      [&] { CHECK(send(ends[0], source.words, source.bytes(), 0) == size_of(source)); });
  CHECK(recv(ends[1], sink.words, sink.bytes(), MSG_WAITALL) == size_of(sink));
  sink.check(3);
}

SCENARIO(futexes) {
  auto* word = reinterpret_cast<uint32_t*>(Pages::map(1).words);
  const timespec moment{0, 1000};
  *word = 7;
  for (const int wait : {FUTEX_WAIT_PRIVATE, FUTEX_WAIT}) {
    push_out();
    CHECK(syscall(SYS_futex, word, wait, 0, &moment) == -1 && errno == EAGAIN);
    push_out();
    CHECK(syscall(SYS_futex, word, wait, 7, &moment) == -1 && errno == ETIMEDOUT);
  }
  push_out();
  CHECK(syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 1, 1, word, FUTEX_OP(FUTEX_OP_ADD, 1, 0, 0)) == 0);
  CHECK(*word == 8);
  *word = 0;
  push_out();
  CHECK(syscall(SYS_futex, word, FUTEX_LOCK_PI_PRIVATE, 0, nullptr) == 0);
  const std::jthread waiter([&] {
    CHECK(syscall(SYS_futex, word, FUTEX_LOCK_PI_PRIVATE, 0, nullptr) == 0);
    CHECK((*word & FUTEX_TID_MASK) == static_cast<uint32_t>(gettid()));
  });
  push_out();
  CHECK(syscall(SYS_futex, word, FUTEX_UNLOCK_PI_PRIVATE) == 0);
}

// The kernel writes to the stack and to the lock once the thread can no longer wait for a page.
SCENARIO(a_thread_ends_on_a_far_stack_with_a_robust_lock) {
  auto* lock = reinterpret_cast<pthread_mutex_t*>(Pages::map(1).words);
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(lock, &robust);
  const Pages stack = Pages::map(64);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.words, stack.bytes());
  const auto body = [](void* held) -> void* {
    pthread_mutex_lock(static_cast<pthread_mutex_t*>(held));
    push_out();
    syscall(SYS_exit, 0);
    return nullptr;
  };
  pthread_t thread = 0;
  CHECK(pthread_create(&thread, &attributes, body, lock) == 0 && pthread_join(thread, nullptr) == 0);
  CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD);
}

SCENARIO(its_own_signal_handlers) {
  static const Pages counts = Pages::map(many_pages);
  static const Pages guarded = Pages::map(1, PROT_NONE);
  static std::atomic<size_t> ticks;
  const Pages stack = Pages::map(32);
  const stack_t alternate{stack.words, 0, stack.bytes()};
  CHECK(sigaltstack(&alternate, nullptr) == 0);
  struct sigaction action {};
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  action.sa_handler = [](int) { ++counts.words[ticks++ % many_pages * page_words]; };
  for (const int number : {SIGALRM, SIGBUS, SIGTRAP, SIGCHLD}) sigaction(number, &action, nullptr);
  action.sa_handler = [](int) { mprotect(guarded.words, page, read_write); };
  sigaction(SIGSEGV, &action, nullptr);

  raise(SIGBUS);
  raise(SIGTRAP);
  CHECK(ticks == 2);
  const itimerval often{{0, 10'000}, {0, 10'000}};
  setitimer(ITIMER_REAL, &often, nullptr);
  while (ticks < 20) push_out();
  guarded.fill(1).check(1);
  signal(SIGALRM, SIG_IGN);
  uint64_t total = 0;
  for (size_t index = 0; index < many_pages; ++index) total += counts.words[index * page_words];
  CHECK(total == ticks);
}

SCENARIO(its_affinity_is_its_own) {
  cpu_set_t before;
  CHECK(sched_getaffinity(0, sizeof(before), &before) == 0);
  const auto check = [&] {
    cpu_set_t now;
    CHECK(sched_getaffinity(0, sizeof(now), &now) == 0 && CPU_EQUAL(&now, &before));
  };
  const Pages pages = Pages::map(many_pages).fill(1);
  check();
  pages.check(1);
  std::thread(check).join();
  pages.check(1);
  CHECK(status_of(in_child(check)) == 0);
}

SCENARIO(every_descriptor_is_its_own) {
  const Pages pages = Pages::map(many_pages).fill(1);
  for (int number = 3; number < 1000; ++number) CHECK(fcntl(number, F_GETFD) == -1);
  CHECK(status_of(in_child([&] {
          CHECK(syscall(SYS_close_range, 0, ~0U, 0) == 0);
          pages.check(1);
          const int nothing = open("/dev/null", O_RDWR);
          for (int number = 1; number < 1000; ++number) CHECK(dup2(nothing, number) == number);
          pages.fill(2).check(2);
        })) == 0);
  pages.check(1);
}

// Linux pins the target, and then waits for one source page after another, whose faults evict all they can.
void gather_into_a_pinned_page(int protection_meanwhile) {
  const Pages sources = Pages::map(std::max(many_pages, page_words)).fill(1);
  std::vector<iovec> pieces;
  for (size_t index = 0; index < page_words; ++index) {
    uint64_t* word = sources.part(index * 77 % page_words, 1).words;  // in no order that can be prefetched
    *word = sources.expected(index, 2);
    pieces.push_back({word, sizeof(*word)});
  }
  const Pages target = Pages::map(1);
  push_out();
  const std::jthread protector([&] {
    while (std::atomic_ref(target.words[0]).load() == 0) std::this_thread::yield();
    CHECK(mprotect(target.words, page, protection_meanwhile) == 0);
  });
  const iovec whole{target.words, page};
  CHECK(process_vm_writev(getpid(), pieces.data(), pieces.size(), &whole, 1, 0) == page);
  push_out();
  target.check(2);
}

SCENARIO(a_pinned_page_keeps_what_the_kernel_writes) { gather_into_a_pinned_page(read_write); }
SCENARIO(a_pinned_page_that_became_read_only_does_too) { gather_into_a_pinned_page(PROT_READ); }

// A pipe holds pages by plain references, as NFS does in a direct read, and shows whether they are still
// ours.
SCENARIO(alone_spliced_pages_stay) {
  const Pages pages = Pages::map(32).fill(1);
  const std::array held{pages.part(0, 1), pages.part(9, 2), pages.part(31, 1)};
  std::array<int, 2> ends{};
  CHECK(pipe(ends.data()) == 0);
  for (const Pages& part : held) {
    const iovec bytes{part.fill(1).words, part.bytes()};
    CHECK(vmsplice(ends[1], &bytes, 1, 0) == size_of(part));
    CHECK(madvise(part.words, part.bytes(), MADV_PAGEOUT) == 0);  // with swap, Linux unmaps them all the same
  }
  push_out();
  CHECK(resident_count(pages) == 4);
  pages.check(1);
  pages.fill(2);
  for (const Pages& part : held) {
    std::vector<uint64_t> words(part.count * page_words);
    CHECK(read(ends[0], words.data(), part.bytes()) == size_of(part));
    Pages{words.data(), part.count, part.first_place}.check(2);
  }
  for (int round = 0; resident_count(pages) > 0; ++round) CHECK((push_out(), round < 20));
  pages.check(2);
}

SCENARIO(alone_no_huge_pages_and_own_policies) {
  CHECK(prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0) == 0 && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1);
  const Pages pages = Pages::map(8).fill(1);
  check_that_policies_outlast(pages.words, push_out);
  CHECK(resident_count(pages) == 0);
  pages.check(1);
}

// Reads into the same pages while another thread evicts them as fast as it can.
SCENARIO(alone_direct_io) {
  constexpr size_t blocks = 16;
  constexpr size_t block_pages = 16;
  const int file = open("direct", O_RDWR | O_CREAT | O_DIRECT, 0600);
  if (file < 0) return static_cast<void>(std::printf("refused: %s\n", errno == EINVAL ? "invalid" : "other"));
  const Pages buffer = Pages::map(block_pages);
  for (uint64_t block = 0; block < blocks; ++block) {
    buffer.fill(block + 1);
    push_out();
    CHECK(write(file, buffer.words, buffer.bytes()) == size_of(buffer));
  }
  const std::jthread evictor([](const std::stop_token& stop) {
    while (!stop.stop_requested()) push_out();
  });
  for (uint64_t round = 0; round < 1000; ++round) {
    const auto offset = static_cast<off_t>(round % blocks * buffer.bytes());
    CHECK(pread(file, buffer.words, buffer.bytes(), offset) == size_of(buffer));
    buffer.check(round % blocks + 1);
  }
}

// On 9p and FUSE even a plain read can pin its pages, and its own faults then evict the first of them.
SCENARIO(alone_plain_reads) {
  constexpr size_t block_pages = 100;
  const Pages all = Pages::map(8 * block_pages).fill(1);
  if (lseek(STDIN_FILENO, 0, SEEK_END) <= 0) {
    CHECK(dup2(open("plain", O_RDWR | O_CREAT, 0600), STDIN_FILENO) == STDIN_FILENO);
    CHECK(write(STDIN_FILENO, all.words, all.bytes()) == size_of(all));
  }
  for (size_t round = 0; round < 60; ++round) {
    const Pages block = all.part(round * 3 % 8 * block_pages, block_pages).fill(2);
    CHECK(pread(STDIN_FILENO, block.words, block.bytes(), block.first_place * page) == size_of(block));
    block.check(1);
  }
}

// The kernel pins every page of it.
SCENARIO(alone_registered_buffer) {
  io_uring_params parameters{};
  const long ring = syscall(SYS_io_uring_setup, 1, &parameters);
  if (ring < 0) return static_cast<void>(std::puts("refused"));
  const Pages pages = Pages::map(many_pages).fill(1);
  const iovec buffer{pages.words, pages.bytes()};
  CHECK(syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1) == 0);
}

// Says that it is ready, and then checks its pages for ever.
SCENARIO(alone_endless) {
  const Pages pages = Pages::map(many_pages).fill(1);
  std::printf("%d\n", getpid());
  std::fflush(stdout);
  for (;;) pages.check(1);
}

}  // namespace
