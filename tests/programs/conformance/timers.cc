#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>

#include <atomic>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

int64_t nanoseconds_of(const timeval& time) { return time.tv_sec * 1'000'000'000 + time.tv_usec * 1000; }

itimerspec schedule(int64_t first, int64_t interval = 0) {
  return {as_timespec(interval), as_timespec(first)};
}

// Mostly in user mode, whatever the condition calls.
template <typename Condition>
void compute_until(const Condition& condition) {
  while (!condition()) {
    for (int step = 0; step < 100'000; ++step) asm volatile("");
  }
}

timer_t create_timer(int number, int value = 0) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  event.sigev_value.sival_int = value;
  timer_t timer{};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  return timer;
}

uint64_t expirations(int timer) {
  uint64_t count = 0;
  CHECK(read(timer, &count, sizeof(count)) == sizeof(count));
  return count;
}

BEHAVIOUR(timers, alarm) {
  CHECK(alarm(3600) == 0);
  itimerval left{};
  CHECK(getitimer(ITIMER_REAL, &left) == 0 && left.it_value.tv_sec > 0 && left.it_value.tv_sec <= 3600);
  const unsigned seconds = alarm(0);
  CHECK(seconds > 0 && seconds <= 3600 && alarm(0) == 0);
}

BEHAVIOUR(timers, real_interval) {
  const sigset_t wanted = block({SIGALRM});
  const itimerval every_2_ms{{0, 2000}, {0, 2000}};
  const itimerval once{{}, {0, 1000}};
  const itimerval invalid{{}, {0, 1'000'000}};
  const int64_t start = now();
  CHECK(setitimer(ITIMER_REAL, &every_2_ms, nullptr) == 0);
  for (int tick = 0; tick < 5; ++tick) CHECK(sigwaitinfo(&wanted, nullptr) == SIGALRM);
  CHECK(now() - start >= 10 * millisecond);
  itimerval old{};
  CHECK(setitimer(ITIMER_REAL, &once, &old) == 0 && old.it_interval.tv_usec == 2000);
  wait_until([&] { return getitimer(ITIMER_REAL, &old) == 0 && !timerisset(&old.it_value); });
  CHECK(sigwaitinfo(&wanted, nullptr) == SIGALRM && alarm(0) == 0);
  CHECK_FAILS(setitimer(ITIMER_REAL, &invalid, nullptr), EINVAL);
}

void check_cpu_interval(__itimer_which which, int number) {
  count_deliveries(number);
  const itimerval every_2_ms{{0, 2000}, {0, 2000}};
  const itimerval off{};
  CHECK(setitimer(which, &every_2_ms, nullptr) == 0);
  compute_until([&] { return deliveries(number) >= 3; });
  itimerval old{};
  CHECK(setitimer(which, &off, &old) == 0 && timerisset(&old.it_interval));
  CHECK(getitimer(which, &old) == 0 && !timerisset(&old.it_value));
}

BEHAVIOUR(timers, virtual_interval) { check_cpu_interval(ITIMER_VIRTUAL, SIGVTALRM); }

BEHAVIOUR(timers, profiling_interval) { check_cpu_interval(ITIMER_PROF, SIGPROF); }

BEHAVIOUR(timers, posix_signal) {
  const sigset_t wanted = block({SIGRTMIN});
  timer_t timer = create_timer(SIGRTMIN, 42);
  itimerspec setting = schedule(hour);
  itimerspec old{};
  CHECK(timer_settime(timer, 0, &setting, nullptr) == 0);
  const int64_t deadline = now() + 5 * millisecond;
  setting = schedule(deadline);
  CHECK(timer_settime(timer, TIMER_ABSTIME, &setting, &old) == 0);
  CHECK(nanoseconds(old.it_value) > 0 && nanoseconds(old.it_value) <= hour);
  siginfo_t info{};
  CHECK(sigwaitinfo(&wanted, &info) == SIGRTMIN && now() >= deadline);
  CHECK(info.si_code == SI_TIMER && info.si_value.sival_int == 42 && info.si_overrun == 0);
  CHECK(timer_gettime(timer, &old) == 0 && nanoseconds(old.it_value) == 0 && timer_delete(timer) == 0);
  CHECK_FAILS(timer_gettime(timer, &old), EINVAL);
}

BEHAVIOUR(timers, posix_overrun) {
  const sigset_t wanted = block({SIGRTMIN});
  timer_t timer = create_timer(SIGRTMIN);
  const itimerspec setting = schedule(millisecond, millisecond);
  CHECK(timer_settime(timer, 0, &setting, nullptr) == 0);
  sleep_for(20 * millisecond);
  siginfo_t info{};
  CHECK(sigwaitinfo(&wanted, &info) == SIGRTMIN && info.si_overrun >= 10);
  CHECK(timer_getoverrun(timer) == info.si_overrun && timer_delete(timer) == 0);
}

BEHAVIOUR(timers, many_at_once) {
  constexpr int count = 16;
  const sigset_t wanted = block({SIGRTMIN});
  timer_t timers[count];
  int64_t deadlines[count];
  for (int index = 0; index < count; ++index) {
    timers[index] = create_timer(SIGRTMIN, index);
    deadlines[index] = now() + (index * 7 % count) * millisecond;
    const itimerspec setting = schedule(deadlines[index]);
    CHECK(timer_settime(timers[index], TIMER_ABSTIME, &setting, nullptr) == 0);
  }
  for (int expired = 0; expired < count; ++expired) {
    siginfo_t info{};
    CHECK(sigwaitinfo(&wanted, &info) == SIGRTMIN);
    const int index = info.si_value.sival_int;
    CHECK(now() >= deadlines[index] && timer_delete(timers[index]) == 0);
  }
}

// The C library's helper thread stays, with every signal blocked.
BEHAVIOUR(timers, posix_thread) {
  static std::atomic<int> value;
  value = 0;
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD;
  event.sigev_notify_function = [](sigval given) { value = given.sival_int; };
  event.sigev_value.sival_int = 42;
  timer_t timer{};
  const itimerspec setting = schedule(millisecond);
  CHECK(timer_create(CLOCK_REALTIME, &event, &timer) == 0 && timer_settime(timer, 0, &setting, nullptr) == 0);
  wait_until([] { return value == 42; });
  CHECK(timer_delete(timer) == 0);
}

BEHAVIOUR(timers, descriptor) {
  const int timer = timerfd_create(CLOCK_MONOTONIC, 0);
  itimerspec setting = schedule(5 * millisecond);
  const int64_t start = now();
  CHECK(timerfd_settime(timer, 0, &setting, nullptr) == 0);
  CHECK(expirations(timer) == 1 && now() - start >= 5 * millisecond && events_now(timer, POLLIN) == 0);
  setting = schedule(millisecond, millisecond);
  CHECK(timerfd_settime(timer, 0, &setting, nullptr) == 0);
  sleep_for(10 * millisecond);
  CHECK(expirations(timer) >= 10 && await_events(timer, POLLIN) == POLLIN);
  itimerspec old{};
  setting = schedule(hour);
  CHECK(timerfd_settime(timer, 0, &setting, &old) == 0 && nanoseconds(old.it_interval) == millisecond);
  CHECK(events_now(timer, POLLIN) == 0 && timerfd_gettime(timer, &old) == 0 && old.it_value.tv_sec > 0);
}

BEHAVIOUR(timers, absolute_descriptor) {
  const int timer = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK);
  char buffer[8];
  CHECK_FAILS(read(timer, buffer, 8), EAGAIN);
  CHECK_FAILS(read(timer, buffer, 4), EINVAL);
  for (const int64_t deadline : {int64_t{1}, now(CLOCK_REALTIME) + 10 * millisecond}) {
    const itimerspec setting = schedule(deadline);
    const auto setter =
        soon([&] { CHECK(timerfd_settime(timer, TFD_TIMER_ABSTIME, &setting, nullptr) == 0); });
    CHECK(await_events(timer, POLLIN) == POLLIN && now(CLOCK_REALTIME) >= deadline &&
          expirations(timer) == 1);
  }
}

BEHAVIOUR(timers, absolute_sleep) {
  for (const clockid_t clock : {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME}) {
    const timespec deadline = as_timespec(now(clock) + 3 * millisecond);
    const timespec past{0, 1};
    const timespec invalid{0, 1'000'000'000};
    CHECK(clock_nanosleep(clock, TIMER_ABSTIME, &deadline, nullptr) == 0);
    CHECK(now(clock) >= nanoseconds(deadline) && clock_nanosleep(clock, TIMER_ABSTIME, &past, nullptr) == 0);
    CHECK(clock_nanosleep(clock, 0, &invalid, nullptr) == EINVAL);
    timespec resolution{};
    CHECK(clock_getres(clock, &resolution) == 0 && nanoseconds(resolution) > 0);
  }
}

BEHAVIOUR(timers, cpu_clocks) {
  constexpr int64_t work = 10 * millisecond;
  const int64_t process_before = now(CLOCK_PROCESS_CPUTIME_ID);
  in_parallel(2, [](int) { compute_until([] { return now(CLOCK_THREAD_CPUTIME_ID) >= work; }); });
  CHECK(now(CLOCK_PROCESS_CPUTIME_ID) - process_before >= 2 * work);
  clockid_t own{};
  CHECK(pthread_getcpuclockid(pthread_self(), &own) == 0);
  const int64_t earlier = now(CLOCK_THREAD_CPUTIME_ID);
  CHECK(now(own) >= earlier);
  wait_until([&] {  // a stall may be charged to one sleep, but not to all
    const int64_t before = now(own);
    sleep_for(work);
    return now(own) - before < work / 2;
  });
}

BEHAVIOUR(timers, usage) {
  const auto user_time = [](__rusage_who who) {
    rusage usage{};
    CHECK(getrusage(who, &usage) == 0);
    return nanoseconds_of(usage.ru_utime);
  };
  for (const auto who : {RUSAGE_SELF, RUSAGE_THREAD}) {
    const int64_t before = user_time(who);
    compute_until([&] { return user_time(who) >= before + 5 * millisecond; });
  }
  tms before{};
  tms after{};
  const clock_t start = times(&before);
  compute_until([&] { return times(&after) > start && after.tms_utime > before.tms_utime; });
  CHECK(sysconf(_SC_CLK_TCK) == 100);
}

BEHAVIOUR(timers, on_cpu_time) {
  timer_t timer{};
  itimerspec setting{{}, as_timespec(20 * millisecond)};
  count_deliveries(SIGALRM);
  const int64_t start = now(CLOCK_THREAD_CPUTIME_ID);
  CHECK(timer_create(CLOCK_THREAD_CPUTIME_ID, nullptr, &timer) == 0 &&
        timer_settime(timer, 0, &setting, nullptr) == 0);
  sleep_for(30 * millisecond);
  while (deliveries(SIGALRM) == 0) continue;
  CHECK(now(CLOCK_THREAD_CPUTIME_ID) - start >= 20 * millisecond);
  CHECK(timer_gettime(timer, &setting) == 0 && nanoseconds(setting.it_value) == 0 &&
        timer_delete(timer) == 0);

  const timespec end = as_timespec(now(CLOCK_PROCESS_CPUTIME_ID) + 10 * millisecond);
  const auto worker = soon([=] {
    while (now(CLOCK_PROCESS_CPUTIME_ID) < nanoseconds(end) + 30 * millisecond) continue;
  });
  CHECK(clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, TIMER_ABSTIME, &end, nullptr) == 0);
  CHECK(now(CLOCK_PROCESS_CPUTIME_ID) >= nanoseconds(end));
}

}  // namespace
}  // namespace conformance
