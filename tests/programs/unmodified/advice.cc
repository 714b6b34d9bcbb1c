// Advice that does not come by madvise().
#include <linux/capability.h>
#include <linux/io_uring.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

// One operation at a time.
class Ring {
 public:
  explicit Ring(uint32_t flags = 0)
      : parameters_(parameters_with(flags)),
        descriptor_(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters_))) {
    if (descriptor_ < 0) {
      std::puts("refused");
      std::exit(0);
    }
    rings_ = static_cast<char*>(mmap(nullptr, page, read_write, MAP_SHARED, descriptor_, IORING_OFF_SQ_RING));
    entry_ =
        static_cast<io_uring_sqe*>(mmap(nullptr, page, read_write, MAP_SHARED, descriptor_, IORING_OFF_SQES));
  }

  int advise(const Pages& pages, int advice) {
    *entry_ = {};
    entry_->opcode = IORING_OP_MADVISE;
    entry_->addr = reinterpret_cast<uint64_t>(pages.words);
    entry_->len = pages.bytes();
    entry_->fadvise_advice = advice;
    ++word(parameters_.sq_off.tail);
    for (int unsent = 1; word(parameters_.cq_off.head) == word(parameters_.cq_off.tail); unsent = 0)
      syscall(SYS_io_uring_enter, descriptor_, unsent, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP,
              nullptr, 0);
    const auto* results = reinterpret_cast<io_uring_cqe*>(rings_ + parameters_.cq_off.cqes);
    return results[word(parameters_.cq_off.head)++ % parameters_.cq_entries].res;
  }

 private:
  static io_uring_params parameters_with(uint32_t flags) {
    io_uring_params parameters{};
    parameters.flags = flags;
    parameters.sq_thread_idle = 600'000;  // in ms, so a polling thread never sleeps
    return parameters;
  }

  std::atomic_ref<uint32_t> word(uint32_t offset) const {
    return std::atomic_ref(*reinterpret_cast<uint32_t*>(rings_ + offset));
  }

  io_uring_params parameters_;
  int descriptor_;
  char* rings_ = nullptr;
  io_uring_sqe* entry_ = nullptr;
};

SCENARIO(alone_io_uring_advice) {
  const Pages pages = Pages::map(many_pages).fill(1);
  pages.part(0, 8).check(1);  // clean pages, whose next write must still be seen
  Ring ring;
  pages.part(0, 8).fill(2);
  push_out();
  pages.part(0, 8).check(2);
  pages.part(8, many_pages - 8).check(1);

  pages.part(0, 4).fill(3);  // now some are dirty, some clean and most absent
  CHECK(ring.advise(pages, MADV_DONTNEED) == 0);
  push_out();
  pages.check(0);
  pages.fill(4);
  CHECK(madvise(pages.words, pages.bytes(), MADV_DONTNEED) == 0);
  pages.check(0);

  pages.fill(5);
  const Pages wiped = pages.part(0, 8);
  const Pages withheld = pages.part(8, 8);
  CHECK(ring.advise(wiped, MADV_WIPEONFORK) == 0 && ring.advise(withheld, MADV_DONTFORK) == 0);
  CHECK(status_of(in_child([&] {
          wiped.check(0);
          CHECK(madvise(withheld.words, page, MADV_NORMAL) == -1);
          pages.part(16, 8).check(5);
          CHECK(Ring().advise(pages.part(16, 32), MADV_DONTNEED) == 0);
          pages.part(16, 32).check(0);
        })) == 0);
  pages.check(5);
}

SCENARIO(alone_advice_beside_a_polling_thread) {
  const Pages pages = Pages::map(many_pages).fill(1);
  Ring ring(IORING_SETUP_SQPOLL);
  CHECK(ring.advise(pages, MADV_DONTNEED) == 0);
  pages.check(0);
  pages.fill(2).check(2);
  CHECK(madvise(pages.words, pages.bytes(), MADV_DONTNEED) == 0);
  pages.check(0);
  pages.fill(3).check(3);
}

// The other threads are already there when the ring is made.
SCENARIO(alone_io_uring_advice_races_with_eviction) {
  const Pages others = Pages::map(many_pages).fill(1);
  const std::jthread evictor([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) others.check(1), others.part(0, many_pages / 2).fill(1);
  });
  int wake[2];
  CHECK(pipe(wake) == 0);
  const std::jthread sleeper([&] {
    const int waited = epoll_create1(0);
    epoll_event event{EPOLLIN, {}};
    CHECK(epoll_ctl(waited, EPOLL_CTL_ADD, wake[0], &event) == 0 && epoll_wait(waited, &event, 1, -1) == 1);
  });
  const Pages pages = Pages::map(many_pages).fill(1);
  std::vector<uint64_t> generations(many_pages, 1);
  Ring ring;
  std::mt19937_64 random(many_pages);
  for (uint64_t round = 2; round < 2 * many_pages; ++round) {
    const size_t count = 1 + random() % 8;
    const size_t first = random() % (many_pages - count);
    const Pages part = pages.part(first, count);
    for (size_t index = 0; index < count; ++index) part.part(index, 1).check(generations[first + index]);
    if (random() % 2 == 0) part.fill(round + 1);
    const bool is_lazy = random() % 2 == 0;
    CHECK(ring.advise(part, is_lazy ? MADV_FREE : MADV_DONTNEED) == 0);
    const uint64_t generation = is_lazy || random() % 2 == 0 ? round : 0;
    if (generation != 0) part.fill(generation);
    std::fill_n(&generations[first], count, generation);
  }
  for (size_t index = 0; index < many_pages; ++index) pages.part(index, 1).check(generations[index]);
  CHECK(write(wake[1], "", 1) == 1);
}

SCENARIO(process_madvise_on_itself) {
  const Pages pages = Pages::map(many_pages).fill(1);
  auto* list = reinterpret_cast<iovec*>(Pages::map(1).words);
  for (size_t index = 0; index < 3; ++index) list[index] = {pages.part(8 * index, 4).words, 4 * page};
  CHECK(munmap(pages.part(10, 1).words, page) == 0);
  const long self = syscall(SYS_pidfd_open, getpid(), 0);
  CHECK(status_of(in_child([&] {
          CHECK(syscall(SYS_process_madvise, self, list, 1, MADV_DONTNEED, 0) == -1);
          pages.part(0, 10).check(1);
        })) == 0);
  push_out();
  const long done = syscall(SYS_process_madvise, self, list, 3, MADV_DONTNEED, 0);
  const bool is_known = done >= 0;  // from Linux 6.13
  std::printf("process_madvise: %ld\n", done);
  CHECK(is_known ? done == 4 * page : errno == EINVAL);  // it stops after the range that has a hole
  for (const Pages& emptied : {pages.part(0, 4), pages.part(8, 2), pages.part(11, 1)})
    emptied.check(is_known ? 0 : 1);
  pages.part(4, 4).check(1);
  pages.part(12, many_pages - 12).check(1);
}

SCENARIO(alone_io_uring_without_privilege) {
  const Pages pages = Pages::map(many_pages).fill(1);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  CHECK(syscall(SYS_capset, &header, none.data()) == 0);
  CHECK(status_of(in_child([&] {
          io_uring_params parameters{};
          if (syscall(SYS_io_uring_setup, 1, &parameters) < 0 && errno == ENOSYS) dprintf(1, "ENOSYS\n");
          pages.check(1);
        })) == 0);
}

}  // namespace
