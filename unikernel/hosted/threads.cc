// What std::thread and std::mutex need, made of fibers. Only one of those runs at a time, so none of this is
// atomic.
#include "base/posix/threads.h"

#include <pthread.h>

#include <memory>
#include <utility>

#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cores.h"

std::thread farseal::posix::start_quiet_thread(const char* /*name*/, std::function<void()> body) {
  return std::thread(std::move(body));
}

using namespace farseal::kernel;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's own names are reserved
extern "C" {

int get_nprocs() { return static_cast<int>(core_count()); }

int pthread_create(pthread_t* thread, const pthread_attr_t* /*attributes*/, void* (*body)(void*),
                   void* argument) noexcept {
  using Call = std::pair<void* (*)(void*), void*>;
  const auto call = [](void* state) {
    const std::unique_ptr<Call> own(static_cast<Call*>(state));
    own->first(own->second);
  };
  *thread = reinterpret_cast<pthread_t>(&start_fiber(call, std::make_unique<Call>(body, argument).release()));
  return 0;
}

int pthread_join(pthread_t thread, void** /*result*/) {
  wait_in_fiber(never, [=] { return has_finished(*reinterpret_cast<const Fiber*>(thread)); });
  return 0;
}

int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  return std::exchange(mutex->__data.__lock, 1) == 0 ? 0 : EBUSY;
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  while (pthread_mutex_trylock(mutex) != 0) wait_in_fiber(never, [=] { return mutex->__data.__lock == 0; });
  return 0;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  mutex->__data.__lock = 0;
  return 0;
}

int pthread_once(pthread_once_t* once, void (*body)()) {
  if (std::exchange(*once, 1) == 0) body();
  return 0;
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  const auto signals = condition->__align;
  pthread_mutex_unlock(mutex);
  wait_in_fiber(never, [=] { return condition->__align != signals; });
  return pthread_mutex_lock(mutex);
}

int pthread_cond_broadcast(pthread_cond_t* condition) noexcept {
  ++condition->__align;
  return 0;
}

int pthread_cond_signal(pthread_cond_t* condition) noexcept { return pthread_cond_broadcast(condition); }
int pthread_cond_destroy(pthread_cond_t* /*condition*/) noexcept { return 0; }

// The kernel never forks.
int pthread_atfork(void (* /*prepare*/)(), void (* /*parent*/)(), void (* /*child*/)()) noexcept { return 0; }

// Some releases of libstdc++ look for this name to tell whether there are threads, and never call it.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
int __pthread_key_create(pthread_key_t* /*key*/, void (* /*destroy*/)(void*)) { return EAGAIN; }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
