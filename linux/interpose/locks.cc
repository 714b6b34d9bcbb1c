// Locks and waits, for two reasons.
//
// It counts the pthread locks that each thread holds. A unithread that faults under one busy-waits: if it
// yielded, the next one to want that lock would put their whole worker to sleep. Locks that are not counted
// here are left to the watchdog, which is slower.
//
// And it holds a lock's page in local memory while a thread may sleep on that lock.
#include <pthread.h>
#include <semaphore.h>
#include <threads.h>

#include "farseal.h"
#include "linux/interpose/holding.h"
#include "linux/interpose/next_definition.h"
#include "linux/stop.h"
#include "linux/thread_state.h"

namespace {

using namespace farseal::linux_host;

// Linux writes to a robust or priority-inheriting mutex at times when it cannot wait for a page, such as when
// the owner dies.
bool is_held_while_locked(const pthread_mutex_t* mutex) {
  constexpr int robust_or_inheriting = 16 | 32;
  return (mutex->__data.__kind & robust_or_inheriting) != 0;
}

bool is_held_while_locked(const volatile void* /*other_lock*/) { return false; }

template <typename Lock, typename Call>
int take(Lock* lock, Call call) {
  // The C library would name the unithread's lender as the owner, and Linux knows only its worker.
  if (this_thread.scheduler != nullptr && is_held_while_locked(lock))
    stop_program(farseal::Text("a request's handler cannot take a robust or priority-inheritance mutex"));
  const Holding holding(lock);
  const int error = call();
  if (error == 0 || error == EOWNERDEAD) ++this_thread.locks_held;
  if (error == 0 && is_held_while_locked(lock))
    hold_pages(lock, sizeof(Lock));  // a dead owner's hold is still there
  return error;
}

template <typename Lock, typename Call>
int give_up(Lock* lock, Call call) {
  const bool was_held = is_held_while_locked(lock);
  const int error = call();
  if (error == 0 && this_thread.locks_held > 0) --this_thread.locks_held;
  if (error == 0 && was_held) release_pages(lock, sizeof(Lock));
  return error;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define COUNTED(count, function, Lock)                                \
  extern "C" FARSEAL_API int function(Lock* lock) noexcept {          \
    return count(lock, [=] { return FARSEAL_NEXT(function)(lock); }); \
  }

#define COUNTED_WITH_DEADLINES(timed, clocked, Lock)                                                   \
  extern "C" FARSEAL_API int timed(Lock* lock, const timespec* deadline) noexcept {                    \
    return take(lock, [=] { return FARSEAL_NEXT(timed)(lock, deadline); });                            \
  }                                                                                                    \
  extern "C" FARSEAL_API int clocked(Lock* lock, clockid_t clock, const timespec* deadline) noexcept { \
    return take(lock, [=] { return FARSEAL_NEXT(clocked)(lock, clock, deadline); });                   \
  }

COUNTED(take, pthread_mutex_lock, pthread_mutex_t)
COUNTED(take, pthread_mutex_trylock, pthread_mutex_t)
COUNTED_WITH_DEADLINES(pthread_mutex_timedlock, pthread_mutex_clocklock, pthread_mutex_t)
COUNTED(give_up, pthread_mutex_unlock, pthread_mutex_t)

COUNTED(take, pthread_rwlock_rdlock, pthread_rwlock_t)
COUNTED(take, pthread_rwlock_tryrdlock, pthread_rwlock_t)
COUNTED_WITH_DEADLINES(pthread_rwlock_timedrdlock, pthread_rwlock_clockrdlock, pthread_rwlock_t)
COUNTED(take, pthread_rwlock_wrlock, pthread_rwlock_t)
COUNTED(take, pthread_rwlock_trywrlock, pthread_rwlock_t)
COUNTED_WITH_DEADLINES(pthread_rwlock_timedwrlock, pthread_rwlock_clockwrlock, pthread_rwlock_t)
COUNTED(give_up, pthread_rwlock_unlock, pthread_rwlock_t)

COUNTED(take, pthread_spin_lock, pthread_spinlock_t)
COUNTED(take, pthread_spin_trylock, pthread_spinlock_t)
COUNTED(give_up, pthread_spin_unlock, pthread_spinlock_t)

// `parameters` start with `waited`. A condition variable's go on with `mutex`, which it takes again by
// itself.
#define HELD(function, parameters, arguments)      \
  extern "C" FARSEAL_API int function parameters { \
    const Holding holding(waited);                 \
    return FARSEAL_NEXT(function) arguments;       \
  }

#define HELD_WITH_MUTEX(function, parameters, arguments) \
  extern "C" FARSEAL_API int function parameters {       \
    const Holding holding(waited);                       \
    const Holding holding_mutex(mutex);                  \
    return FARSEAL_NEXT(function) arguments;             \
  }

HELD_WITH_MUTEX(pthread_cond_wait, (pthread_cond_t * waited, pthread_mutex_t* mutex), (waited, mutex))
HELD_WITH_MUTEX(pthread_cond_timedwait,
                (pthread_cond_t * waited, pthread_mutex_t* mutex, const timespec* deadline),
                (waited, mutex, deadline))
HELD_WITH_MUTEX(pthread_cond_clockwait,
                (pthread_cond_t * waited, pthread_mutex_t* mutex, clockid_t clock, const timespec* deadline),
                (waited, mutex, clock, deadline))
HELD(pthread_cond_signal, (pthread_cond_t * waited) noexcept, (waited))
HELD(pthread_cond_broadcast, (pthread_cond_t * waited) noexcept, (waited))
HELD(pthread_barrier_wait, (pthread_barrier_t * waited) noexcept, (waited))
HELD(pthread_once, (pthread_once_t * waited, void (*function)()), (waited, function))
HELD(sem_wait, (sem_t * waited), (waited))
HELD(sem_timedwait, (sem_t * waited, const timespec* deadline), (waited, deadline))
HELD(sem_clockwait, (sem_t * waited, clockid_t clock, const timespec* deadline), (waited, clock, deadline))
HELD(mtx_lock, (mtx_t * waited), (waited))
HELD(mtx_timedlock, (mtx_t * waited, const timespec* deadline), (waited, deadline))
HELD_WITH_MUTEX(cnd_wait, (cnd_t * waited, mtx_t* mutex), (waited, mutex))
HELD_WITH_MUTEX(cnd_timedwait, (cnd_t * waited, mtx_t* mutex, const timespec* deadline),
                (waited, mutex, deadline))
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
