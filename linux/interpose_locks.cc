// Counts the pthread locks that each thread holds. A unithread that faults under one busy-waits: if it
// yielded, the next one to want that lock would put their whole worker to sleep. Locks that are not counted
// here are left to the watchdog, which is slower.
#include <pthread.h>

#include "farseal.h"
#include "linux/next_definition.h"
#include "linux/thread_state.h"

namespace {

using farseal::linux_host::this_thread;

int count_lock(int error) {
  if (error == 0) ++this_thread.locks_held;
  return error;
}

int count_unlock(int error) {
  if (error == 0 && this_thread.locks_held > 0) --this_thread.locks_held;
  return error;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define COUNTED(count, function, Lock) \
  extern "C" FARSEAL_API int function(Lock* lock) noexcept { return count(FARSEAL_NEXT(function)(lock)); }

#define COUNTED_WITH_DEADLINES(timed, clocked, Lock)                                                   \
  extern "C" FARSEAL_API int timed(Lock* lock, const timespec* deadline) noexcept {                    \
    return count_lock(FARSEAL_NEXT(timed)(lock, deadline));                                            \
  }                                                                                                    \
  extern "C" FARSEAL_API int clocked(Lock* lock, clockid_t clock, const timespec* deadline) noexcept { \
    return count_lock(FARSEAL_NEXT(clocked)(lock, clock, deadline));                                   \
  }

COUNTED(count_lock, pthread_mutex_lock, pthread_mutex_t)
COUNTED(count_lock, pthread_mutex_trylock, pthread_mutex_t)
COUNTED_WITH_DEADLINES(pthread_mutex_timedlock, pthread_mutex_clocklock, pthread_mutex_t)
COUNTED(count_unlock, pthread_mutex_unlock, pthread_mutex_t)

COUNTED(count_lock, pthread_rwlock_rdlock, pthread_rwlock_t)
COUNTED(count_lock, pthread_rwlock_tryrdlock, pthread_rwlock_t)
COUNTED_WITH_DEADLINES(pthread_rwlock_timedrdlock, pthread_rwlock_clockrdlock, pthread_rwlock_t)
COUNTED(count_lock, pthread_rwlock_wrlock, pthread_rwlock_t)
COUNTED(count_lock, pthread_rwlock_trywrlock, pthread_rwlock_t)
COUNTED_WITH_DEADLINES(pthread_rwlock_timedwrlock, pthread_rwlock_clockwrlock, pthread_rwlock_t)
COUNTED(count_unlock, pthread_rwlock_unlock, pthread_rwlock_t)

COUNTED(count_lock, pthread_spin_lock, pthread_spinlock_t)
COUNTED(count_lock, pthread_spin_trylock, pthread_spinlock_t)
COUNTED(count_unlock, pthread_spin_unlock, pthread_spinlock_t)
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
