#include <linux/futex.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/syscall.h>

#include <atomic>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr int workers = 4;

volatile uint64_t& word_at(char* address) { return *reinterpret_cast<volatile uint64_t*>(address); }

// Counters on more pages than a small guest holds, so that the holder of a lock faults.
class FarCounters {
 public:
  ~FarCounters() { unmap(start_, pages * page); }

  void add(size_t key) {
    volatile uint64_t& counter = word_at(start_ + key * 37 % pages * page);
    counter = counter + 1;
  }

  uint64_t sum() const {
    uint64_t total = 0;
    for (size_t index = 0; index < pages; ++index) total += word_at(start_ + index * page);
    return total;
  }

 private:
  static constexpr size_t pages = 1024;
  char* start_ = map(pages * page);
};

template <typename Lock, typename Unlock>
void check_exclusion(const Lock& lock, const Unlock& unlock) {
  constexpr int rounds = 1000;
  FarCounters counters;
  std::atomic<int> inside{0};
  in_parallel(workers, [&](int) {
    for (int round = 0; round < rounds; ++round) {
      CHECK(lock() == 0 && ++inside == 1);
      counters.add(round);
      CHECK(--inside == 0 && unlock() == 0);
    }
  });
  CHECK(counters.sum() == workers * rounds);
}

BEHAVIOUR(threads, mutex) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  check_exclusion([&] { return pthread_mutex_lock(&mutex); }, [&] { return pthread_mutex_unlock(&mutex); });
}

BEHAVIOUR(threads, semaphore) {
  sem_t semaphore;
  CHECK(sem_init(&semaphore, 0, 1) == 0);
  check_exclusion([&] { return sem_wait(&semaphore); }, [&] { return sem_post(&semaphore); });
  const timespec deadline = as_timespec(now(CLOCK_REALTIME) + 3 * millisecond);
  CHECK(sem_wait(&semaphore) == 0);
  CHECK_FAILS(sem_timedwait(&semaphore, &deadline), ETIMEDOUT);
  CHECK(now(CLOCK_REALTIME) >= nanoseconds(deadline));
}

BEHAVIOUR(threads, rwlock) {
  pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  FarCounters counters;
  const Thread reader([&] {
    for (int round = 0; round < 3; ++round) {
      CHECK(pthread_rwlock_rdlock(&lock) == 0 && counters.sum() % 2 == 0 &&
            pthread_rwlock_unlock(&lock) == 0);
    }
  });
  size_t key = 0;
  const auto add_two_and_unlock = [&] {
    counters.add(key++);
    counters.add(key++);
    return pthread_rwlock_unlock(&lock);
  };
  check_exclusion([&] { return pthread_rwlock_wrlock(&lock); }, add_two_and_unlock);
}

BEHAVIOUR(threads, condition_variable) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
  FarCounters counters;
  int turn = 0;
  in_parallel(workers, [&](int worker) {
    for (int round = 0; round < 200; ++round) {
      pthread_mutex_lock(&mutex);
      while (turn % workers != worker) pthread_cond_wait(&changed, &mutex);
      counters.add(turn++);
      pthread_cond_broadcast(&changed);
      pthread_mutex_unlock(&mutex);
    }
  });
  CHECK(counters.sum() == workers * 200);
}

BEHAVIOUR(threads, barrier) {
  pthread_barrier_t barrier;
  CHECK(pthread_barrier_init(&barrier, nullptr, workers) == 0);
  FarCounters counters;
  in_parallel(workers, [&](int worker) {
    for (uint64_t round = 1; round <= 4; ++round) {
      for (int key = 0; key < 256; ++key) counters.add(key * workers + worker);
      pthread_barrier_wait(&barrier);
      if (static_cast<uint64_t>(worker) == round % workers) CHECK(counters.sum() == round * 256 * workers);
      pthread_barrier_wait(&barrier);
    }
  });
}

BEHAVIOUR(threads, affinity) {
  cpu_set_t allowed;
  CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_ISSET(sched_getcpu(), &allowed));
  const Thread thread([&] {
    cpu_set_t wanted{};
    CHECK_FAILS(sched_setaffinity(0, sizeof(wanted), &wanted), EINVAL);
    for (int cpu = 0, tried = 0; cpu < CPU_SETSIZE && tried < 8; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      ++tried;
      CPU_ZERO(&wanted);
      CPU_SET(cpu, &wanted);
      CHECK(sched_setaffinity(0, sizeof(wanted), &wanted) == 0 && sched_getcpu() == cpu);
      in_parallel(2, [&](int) {
        cpu_set_t inherited;
        CHECK(sched_getaffinity(0, sizeof(inherited), &inherited) == 0 && CPU_EQUAL(&inherited, &wanted));
        sleep_for(millisecond);
        CHECK(sched_getcpu() == cpu);
      });
    }
  });
}

long futex(int* word, int operation, int value, long limit = 0, int* other = nullptr, int third = 0) {
  return syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, limit, other, third);
}

// Requeues without waking until `count` threads wait on `to`: the only way to know that they sleep.
void gather(int* from, int* to, long count) {
  wait_until([&] {
    const long moved = futex(from, FUTEX_CMP_REQUEUE, 0, count, to, 0);
    CHECK(moved >= 0);
    count -= moved;
    return count == 0;
  });
}

BEHAVIOUR(threads, futex_requeue) {
  int first = 0;
  int second = 0;
  CHECK_FAILS(futex(&first, FUTEX_WAIT, 1), EAGAIN);
  CHECK_FAILS(futex(&first, FUTEX_CMP_REQUEUE, 0, 1, &second, 1), EAGAIN);
  const Thread waiters([&] { in_parallel(3, [&](int) { CHECK(futex(&first, FUTEX_WAIT, 0) == 0); }); });
  gather(&first, &second, 3);
  push_everything_out();
  CHECK(futex(&first, FUTEX_WAKE, 9) == 0 && futex(&second, FUTEX_WAKE, 1) == 1);
  CHECK(futex(&second, FUTEX_CMP_REQUEUE, 1, 9, &first, 0) == 2 && futex(&first, FUTEX_WAKE, 9) == 1);
}

BEHAVIOUR(threads, futex_wake_op) {
  int entrance = 0;
  int first = 0;
  int second = 5;
  const Thread waiters([&] { in_parallel(3, [&](int) { CHECK(futex(&entrance, FUTEX_WAIT, 0) == 0); }); });
  gather(&entrance, &first, 2);
  gather(&entrance, &second, 1);
  push_everything_out();
  CHECK(futex(&first, FUTEX_WAKE_OP, 1, 1, &second, FUTEX_OP(FUTEX_OP_ADD, 2, FUTEX_OP_CMP_EQ, 7)) == 1);
  CHECK(second == 7);
  CHECK(futex(&first, FUTEX_WAKE_OP, 1, 1, &second, FUTEX_OP(FUTEX_OP_ANDN, 1, FUTEX_OP_CMP_GT, 6)) == 2);
  CHECK(second == 6);
}

BEHAVIOUR(threads, robust_mutex) {
  pthread_mutexattr_t robust;
  pthread_mutex_t first;
  pthread_mutex_t second;
  pthread_mutex_t* const mutexes[] = {&first, &second};
  CHECK(pthread_mutexattr_init(&robust) == 0 &&
        pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST) == 0);
  for (pthread_mutex_t* mutex : mutexes) CHECK(pthread_mutex_init(mutex, &robust) == 0);
  std::atomic<bool> held{false};
  const Thread owner([&] {
    for (pthread_mutex_t* mutex : mutexes) CHECK(pthread_mutex_lock(mutex) == 0);
    held = true;
    push_everything_out();
  });
  wait_until([&] { return held.load(); });
  for (pthread_mutex_t* mutex : mutexes) {
    CHECK(pthread_mutex_lock(mutex) == EOWNERDEAD && pthread_mutex_consistent(mutex) == 0);
    CHECK(pthread_mutex_unlock(mutex) == 0);
  }
}

BEHAVIOUR(threads, churn) {
  static thread_local int own = 7;
  std::atomic<int> ended{0};
  in_parallel(workers, [&](int) {
    for (int round = 0; round < 25; ++round) {
      in_parallel(3, [&](int) {
        CHECK(own == 7 && gettid() != getpid());
        own = gettid();
        sched_yield();
        CHECK(own == gettid());
        ++ended;
      });
    }
  });
  CHECK(ended == workers * 75);
}

// Counts through a page from another thread, whose TLB therefore always holds the page. Where the
// page is out of reach the thread waits in its handler, and then repeats the instruction.
class Scribbler {
 public:
  explicit Scribbler(char* target) : target_(target) {}
  ~Scribbler() { stop(); }

  void await_progress() const {
    const uint64_t before = writes_;
    wait_until([&] { return writes_ > before + 1; });
  }

  uint64_t stop() {
    stopping_ = true;
    wait_until([&] { return stopped_.load(); });
    return writes_;
  }

  uint64_t writes() const { return writes_; }

 private:
  struct Body {
    Scribbler* self;
    void operator()() const {
      while (!self->stopping_) {
        // One instruction, so that no value read before a fault is stored after it.
        __atomic_fetch_add(&word_at(self->target_), 1, __ATOMIC_SEQ_CST);
        // Spinning for whole time slices would make a single CPU slow.
        if (++self->writes_ % 20'000 == 0) sched_yield();
      }
      self->stopped_ = true;
    }
  };

  char* target_;
  std::atomic<uint64_t> writes_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> stopped_{false};
  Thread<Body> thread_{Body{this}};
};

// Every round is followed by progress, and so starts with the page in the other thread's TLB.
template <typename Round>
uint64_t race_with_scribbler(char* target, int rounds, const Round& round) {
  handle(SIGSEGV, [](int, siginfo_t*, void*) { sleep_for(millisecond / 10); });
  Scribbler scribbler(target);
  scribbler.await_progress();
  for (int index = 0; index < rounds; ++index) {
    round(scribbler);
    scribbler.await_progress();
  }
  return scribbler.stop();
}

bool stands_still(char* counter) {
  const uint64_t before = word_at(counter);
  sleep_for(millisecond / 2);
  return word_at(counter) == before;
}

BEHAVIOUR(threads, no_write_after_mprotect) {
  char* target = map(page);
  const uint64_t writes = race_with_scribbler(target, 20, [&](Scribbler&) {
    CHECK(mprotect(target, page, PROT_READ) == 0 && stands_still(target));
    CHECK(mprotect(target, page, read_write) == 0);
  });
  CHECK(word_at(target) == writes);
  unmap(target, page);
}

BEHAVIOUR(threads, no_write_after_munmap) {
  const int file = memfd_create("counter", 0);
  CHECK(ftruncate(file, page) == 0);
  char* witness = map(page, PROT_READ, MAP_SHARED, file);
  char* target = map(page, read_write, MAP_SHARED, file);
  const uint64_t writes = race_with_scribbler(target, 20, [&](Scribbler&) {
    CHECK(munmap(target, page) == 0 && stands_still(witness));
    map(page, read_write, MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0, target);
  });
  CHECK(word_at(witness) == writes);
  unmap(target, page);
  unmap(witness, page);
}

BEHAVIOUR(threads, no_write_after_mremap) {
  char* target = map(2 * page);
  char* aside = target + page;
  const uint64_t writes = race_with_scribbler(target, 20, [&](Scribbler&) {
    CHECK(mremap(target, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, aside) == aside && stands_still(aside));
    CHECK(mremap(aside, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
  });
  CHECK(word_at(target) == writes);
  unmap(target, page);
}

BEHAVIOUR(threads, no_write_to_a_discarded_page) {
  char* target = map(page);
  race_with_scribbler(target, 20, [&](Scribbler& scribbler) {
    const uint64_t before = scribbler.writes();
    CHECK(madvise(target, page, MADV_DONTNEED) == 0);
    const uint64_t after = scribbler.writes();
    scribbler.await_progress();
    const uint64_t least = scribbler.writes() - after - 1;  // one write may be under way
    const uint64_t counted = word_at(target);
    CHECK(counted >= least && counted <= scribbler.writes() - before + 1);
  });
  unmap(target, page);
}

BEHAVIOUR(threads, no_write_lost_to_eviction) {
  char* target = map(page);
  const uint64_t writes = race_with_scribbler(target, 3, [](Scribbler&) { push_everything_out(); });
  CHECK(word_at(target) == writes);
  unmap(target, page);
}

BEHAVIOUR(threads, racing_first_writes) {
  constexpr size_t bytes = 3 * mebibyte;
  const int file = create_patterned_file("a", bytes);
  pthread_barrier_t barrier;
  CHECK(pthread_barrier_init(&barrier, nullptr, workers) == 0);
  for (char* view : {map(bytes, read_write, MAP_PRIVATE, file), map(bytes)}) {
    in_parallel(workers, [&](int worker) {
      for (size_t offset = 0; offset < bytes; offset += page) {
        if (offset % (32 * page) == 0) pthread_barrier_wait(&barrier);
        if (worker % 2 == 0) load(view + offset);
        store(view + offset + worker, 'w');
      }
    });
    const bool anonymous = view[workers] == 0;
    for (size_t offset = workers; offset < bytes; offset += page) {
      CHECK(memcmp(view + offset - workers, "wwww", workers) == 0);
      CHECK(anonymous ? is_zero(view + offset, 64) : has_pattern(view + offset, 64, offset));
    }
    unmap(view, bytes);
  }
  CHECK(reads_pattern_to_end(file, bytes));
}

BEHAVIOUR(threads, files_and_mappings_at_once) {
  constexpr size_t bytes = 64 * page;
  constexpr int rounds = 6;
  const int log = open("log", O_RDWR | O_CREAT | O_APPEND, 0600);
  const int common = create_file("common");
  in_parallel(workers, [&](int worker) {
    const char name[] = {static_cast<char>('a' + worker), '\0'};
    for (int round = 0; round < rounds; ++round) {
      const size_t position = (round * workers + worker) * bytes;
      const int file = create_file(name);
      CHECK(ftruncate(file, bytes) == 0);
      char* view = map(bytes, read_write, MAP_SHARED, file);
      char* copy = map(bytes);
      fill_pattern(view, bytes, position);
      CHECK(read(file, copy, bytes) == bytes && has_pattern(copy, bytes, position));
      CHECK(close(file) == 0 && unlink(name) == 0);
      CHECK(pwrite(common, view, bytes, static_cast<off_t>(position)) == bytes);
      unmap(view, bytes);
      unmap(copy, bytes);
      put(log, name);
    }
  });
  CHECK(size_of(log) == workers * rounds && reads_pattern_to_end(common, workers * rounds * bytes));
}

}  // namespace
}  // namespace conformance
