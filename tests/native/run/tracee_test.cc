#include "linux/run/tracee.h"

#include <gtest/gtest.h>

#include <csignal>

namespace farseal::run {
namespace {

Stop next_stop(pid_t tid) {
  Stop stop{tid, 0};
  EXPECT_EQ(waitpid(tid, &stop.status, __WALL), tid);
  return stop;
}

void reap(pid_t tid) {
  do {
    ptrace(PTRACE_CONT, tid, 0, 0);
  } while (!next_stop(tid).has_ended());
}

TEST(TraceeTest, AKilledParentsStatusIsNotTakenForItsChildsId) {
  const Tracee parent{fork()};
  if (parent.tid == 0) {
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && raise(SIGSTOP) == 0) fork();
    _exit(0);
  }
  if (next_stop(parent.tid).has_ended()) GTEST_SKIP() << "this process may not trace its children";
  parent.request(PTRACE_SETOPTIONS, 0, tracing_options);
  parent.resume();
  ASSERT_TRUE(next_stop(parent.tid).is_birth());
  const auto child = static_cast<pid_t>(parent.event_message());
  ASSERT_FALSE(next_stop(child).has_ended());

  kill(parent.tid, SIGKILL);
  EXPECT_EQ(next_stop(parent.tid).event(), PTRACE_EVENT_EXIT);
  EXPECT_THROW(parent.event_message(), Gone);
  reap(parent.tid);
  reap(child);
}

}  // namespace
}  // namespace farseal::run
