#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/syscall.h>

#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

int control(int epoll, int operation, int descriptor, uint32_t events = EPOLLIN) {
  epoll_event event{events, {.fd = descriptor}};
  return epoll_ctl(epoll, operation, descriptor, &event);
}

int epoll_of(int descriptor, uint32_t events = EPOLLIN) {
  const int epoll = epoll_create1(0);
  CHECK(control(epoll, EPOLL_CTL_ADD, descriptor, events) == 0);
  return epoll;
}

// The events of the only descriptor that is ready, or zero.
uint32_t reported(int epoll, int timeout = 0) {
  epoll_event events[2] = {};
  const int count = epoll_wait(epoll, events, 2, timeout);
  CHECK(count == 0 || count == 1);
  return events[0].events;
}

BEHAVIOUR(polling, pipe_capacity) {
  const Pipe pipe(O_NONBLOCK);
  char block[PIPE_BUF] = {};
  CHECK_FAILS(read(pipe.reader, block, 1), EAGAIN);
  int written = 0;
  while (write(pipe.writer, block, PIPE_BUF) == PIPE_BUF) written += PIPE_BUF;
  CHECK(errno == EAGAIN && written == fcntl(pipe.writer, F_GETPIPE_SZ));
  int waiting = 0;
  CHECK(ioctl(pipe.reader, FIONREAD, &waiting) == 0 && waiting == written);
  CHECK(events_now(pipe.writer, POLLOUT) == 0 && read(pipe.reader, block, 100) == 100);
  CHECK_FAILS(write(pipe.writer, block, PIPE_BUF), EAGAIN);  // all or nothing
  CHECK(read(pipe.reader, block, PIPE_BUF) == PIPE_BUF && events_now(pipe.writer, POLLOUT) == POLLOUT);
}

BEHAVIOUR(polling, pipe_stream) {
  const Pipe pipe;
  const Thread writer([&] {
    write_pattern(pipe.writer, mebibyte);
    CHECK(close(pipe.writer) == 0);
  });
  push_everything_out();
  CHECK(reads_pattern_to_end(pipe.reader, mebibyte));
}

BEHAVIOUR(polling, pipe_writes_are_atomic) {
  constexpr size_t record_bytes = 3001;
  const Pipe pipe;
  const Thread writers([&] {
    in_parallel(3, [&](int writer) {
      char record[record_bytes];
      memset(record, writer, record_bytes);
      for (int round = 0; round < 50; ++round)
        CHECK(write(pipe.writer, record, record_bytes) == record_bytes);
    });
  });
  for (int round = 0; round < 150; ++round) {
    char record[record_bytes];
    for (size_t done = 0; done < record_bytes;) {
      const ssize_t count = read(pipe.reader, record + done, record_bytes - done);
      CHECK(count > 0);
      done += count;
    }
    CHECK(memcmp(record, record + 1, record_bytes - 1) == 0);
  }
}

BEHAVIOUR(polling, pipe_ends) {
  const Pipe pipe;
  const int second_writer = dup(pipe.writer);
  put(pipe.writer, "last");
  CHECK(close(pipe.writer) == 0 && events_now(pipe.reader, POLLIN) == POLLIN);
  CHECK(close(second_writer) == 0 && events_now(pipe.reader, POLLIN) == (POLLIN | POLLHUP));
  CHECK(reads(pipe.reader, "last") && reads(pipe.reader, "") && events_now(pipe.reader, 0) == POLLHUP);
  signal(SIGPIPE, SIG_IGN);
  const Pipe unread;
  const auto closer = soon([&] { CHECK(close(unread.reader) == 0); });
  const char block[PIPE_BUF] = {};
  while (write(unread.writer, block, PIPE_BUF) == PIPE_BUF) continue;
  CHECK(errno == EPIPE && (events_now(unread.writer, POLLOUT) & POLLERR) != 0);
}

BEHAVIOUR(polling, event_counter) {
  const int counter = eventfd(3, EFD_NONBLOCK);
  eventfd_t value = 0;
  CHECK(eventfd_write(counter, 4) == 0 && eventfd_read(counter, &value) == 0 && value == 7);
  CHECK_FAILS(eventfd_read(counter, &value), EAGAIN);
  CHECK_FAILS(read(counter, &value, 4), EINVAL);
  CHECK_FAILS(eventfd_write(counter, UINT64_MAX), EINVAL);
  CHECK(events_now(counter, POLLIN | POLLOUT) == POLLOUT && eventfd_write(counter, UINT64_MAX - 1) == 0);
  CHECK(events_now(counter, POLLIN | POLLOUT) == POLLIN);
  CHECK_FAILS(eventfd_write(counter, 1), EAGAIN);
}

BEHAVIOUR(polling, event_semaphore) {
  const int semaphore = eventfd(0, EFD_SEMAPHORE);
  const auto poster = soon([&] { CHECK(eventfd_write(semaphore, 3) == 0); });
  in_parallel(3, [&](int) {
    eventfd_t value = 0;
    CHECK(eventfd_read(semaphore, &value) == 0 && value == 1);
  });
  CHECK(events_now(semaphore, POLLIN) == 0);
}

BEHAVIOUR(polling, poll) {
  const Pipe pipe;
  pollfd entries[] = {{pipe.reader, POLLIN, -1},
                      {-1, POLLIN, -1},
                      {pipe.writer, POLLIN | POLLOUT, 0},
                      {200, POLLIN, 0},
                      {create_file("a"), POLLIN | POLLOUT, 0}};
  CHECK(poll(entries, 5, -1) == 3 && entries[0].revents == 0 && entries[1].revents == 0);
  CHECK(entries[2].revents == POLLOUT && entries[3].revents == POLLNVAL);
  CHECK(entries[4].revents == (POLLIN | POLLOUT));
  const int64_t start = now();
  CHECK(poll(entries, 2, 3) == 0 && poll(nullptr, 0, 2) == 0 && now() - start >= 5 * millisecond);
  const auto writer = soon([&] { put(pipe.writer, "x"); });
  CHECK(poll(entries, 2, -1) == 1 && entries[0].revents == POLLIN);
}

BEHAVIOUR(polling, select) {
  const Pipe pipe;
  CHECK(dup2(pipe.reader, 130) == 130);
  fd_set readable{};
  fd_set writable{};
  FD_SET(130, &readable);
  timeval timeout{0, 3000};
  const int64_t start = now();
  CHECK(select(131, &readable, nullptr, nullptr, &timeout) == 0 && now() - start >= 3 * millisecond);
  CHECK(!FD_ISSET(130, &readable) && timeout.tv_usec == 0);
  const auto writer = soon([&] { put(pipe.writer, "x"); });
  FD_SET(130, &readable);
  CHECK(select(131, &readable, nullptr, nullptr, nullptr) == 1 && FD_ISSET(130, &readable));
  FD_SET(pipe.writer, &readable);
  FD_SET(pipe.writer, &writable);
  CHECK(select(131, &readable, &writable, nullptr, nullptr) == 2);
  CHECK(FD_ISSET(pipe.writer, &writable) && !FD_ISSET(pipe.writer, &readable));
  FD_SET(129, &readable);
  CHECK_FAILS(select(131, &readable, nullptr, nullptr, nullptr), EBADF);
}

BEHAVIOUR(polling, masks_while_waiting) {
  count_deliveries(SIGUSR1, SA_RESTART);  // which these calls ignore
  const sigset_t blocked = block({SIGUSR1});
  const sigset_t none = set_of({});
  const timespec briefly = as_timespec(millisecond);
  const int epoll = epoll_create1(0);
  epoll_event event{};
  CHECK(raise(SIGUSR1) == 0 && ppoll(nullptr, 0, &briefly, &blocked) == 0 && deliveries(SIGUSR1) == 0);
  CHECK_FAILS(ppoll(nullptr, 0, nullptr, &none), EINTR);
  CHECK(deliveries(SIGUSR1) == 1 && raise(SIGUSR1) == 0);
  CHECK_FAILS(pselect(0, nullptr, nullptr, nullptr, nullptr, &none), EINTR);
  CHECK(deliveries(SIGUSR1) == 2 && ppoll(nullptr, 0, &briefly, &none) == 0 && is_blocked(SIGUSR1));
  const auto sender = soon([] { CHECK(kill(getpid(), SIGUSR1) == 0); });
  CHECK_FAILS(epoll_pwait(epoll, &event, 1, -1, &none), EINTR);
  CHECK(deliveries(SIGUSR1) == 3 && is_blocked(SIGUSR1));
}

BEHAVIOUR(polling, epoll_level) {
  const Pipe pipe;
  const int epoll = epoll_of(pipe.reader);
  const int64_t start = now();
  CHECK(reported(epoll, 3) == 0 && now() - start >= 3 * millisecond);
  put(pipe.writer, "x");
  CHECK(reported(epoll) == EPOLLIN && reported(epoll) == EPOLLIN);
  CHECK(reads(pipe.reader, "x") && reported(epoll) == 0);
  epoll_event event{0, {.u64 = 0x0123'4567'89ab'cdef}};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_MOD, pipe.reader, &event) == 0 && close(pipe.writer) == 0);
  event = {};
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLHUP);
  CHECK(event.data.u64 == 0x0123'4567'89ab'cdef);
}

BEHAVIOUR(polling, epoll_edge) {
  const int counter = eventfd(1, 0);
  const int epoll = epoll_of(counter, EPOLLIN | EPOLLET);
  CHECK(reported(epoll) == EPOLLIN && reported(epoll) == 0);
  CHECK(eventfd_write(counter, 1) == 0 && reported(epoll) == EPOLLIN && reported(epoll) == 0);
  CHECK(control(epoll, EPOLL_CTL_MOD, counter, EPOLLIN | EPOLLET) == 0 && reported(epoll) == EPOLLIN);
  eventfd_t value = 0;
  CHECK(eventfd_write(counter, 1) == 0 && eventfd_read(counter, &value) == 0 && reported(epoll) == 0);
}

BEHAVIOUR(polling, epoll_oneshot) {
  const Pipe pipe;
  const int epoll = epoll_of(pipe.reader, EPOLLIN | EPOLLONESHOT);
  put(pipe.writer, "x");
  CHECK(reported(epoll) == EPOLLIN);
  put(pipe.writer, "y");
  CHECK(close(pipe.writer) == 0 && reported(epoll) == 0);
  CHECK(control(epoll, EPOLL_CTL_MOD, pipe.reader, EPOLLIN | EPOLLONESHOT) == 0);
  CHECK(reported(epoll) == (EPOLLIN | EPOLLHUP) && reported(epoll) == 0);
}

BEHAVIOUR(polling, epoll_keeps_what_a_bad_buffer_cannot_take) {
  char* pages = map(2 * page);
  CHECK(mprotect(pages + page, page, PROT_READ) == 0);
  auto* bad = reinterpret_cast<epoll_event*>(pages + page);
  for (const uint32_t mode : {EPOLLET, EPOLLONESHOT}) {
    const int first = eventfd(0, 0);
    const int epoll = epoll_of(first, EPOLLIN | mode);
    eventfd_t value = 0;
    CHECK(eventfd_write(first, 1) == 0 && eventfd_read(first, &value) == 0 &&
          epoll_wait(epoll, bad, 2, 0) == 0);
    CHECK(eventfd_write(first, 1) == 0 && control(epoll, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN | mode) == 0);
    CHECK_FAILS(epoll_wait(epoll, bad, 2, 0), EFAULT);
    // There is room for one event, and a part of the next.
    auto* last = reinterpret_cast<epoll_event*>(pages + page - sizeof(epoll_event) - 4);
    CHECK(epoll_wait(epoll, last, 2, 0) == 1 && last->data.fd == first);
    CHECK(reported(epoll) == EPOLLIN && reported(epoll) == 0);
  }
  unmap(pages, 2 * page);
}

BEHAVIOUR(polling, epoll_refusals) {
  const Pipe pipe;
  const int epoll = epoll_of(pipe.reader);
  epoll_event event{};
  CHECK_FAILS(control(epoll, EPOLL_CTL_ADD, pipe.reader), EEXIST);
  CHECK_FAILS(control(epoll, EPOLL_CTL_MOD, pipe.writer), ENOENT);
  CHECK_FAILS(control(epoll, EPOLL_CTL_DEL, pipe.writer), ENOENT);
  CHECK_FAILS(control(epoll, EPOLL_CTL_ADD, 200), EBADF);
  CHECK_FAILS(control(epoll, EPOLL_CTL_ADD, epoll), EINVAL);
  CHECK_FAILS(control(pipe.reader, EPOLL_CTL_ADD, pipe.writer), EINVAL);
  CHECK_FAILS(control(epoll, EPOLL_CTL_ADD, memfd_create("regular", 0)), EPERM);
  CHECK_FAILS(epoll_wait(pipe.reader, &event, 1, 0), EINVAL);
  put(pipe.writer, "x");
  CHECK(epoll_ctl(epoll, EPOLL_CTL_DEL, pipe.reader, nullptr) == 0 && reported(epoll) == 0);
}

BEHAVIOUR(polling, epoll_exclusive) {
  const int epoll = epoll_create1(0);
  const Pipe pipe;
  CHECK_FAILS(control(epoll, EPOLL_CTL_ADD, pipe.reader, EPOLLIN | EPOLLONESHOT | EPOLLEXCLUSIVE), EINVAL);
  CHECK_FAILS(control(epoll, EPOLL_CTL_ADD, epoll_create1(0), EPOLLIN | EPOLLEXCLUSIVE), EINVAL);
  CHECK(control(epoll, EPOLL_CTL_ADD, pipe.reader, EPOLLIN | EPOLLEXCLUSIVE) == 0);
  CHECK_FAILS(control(epoll, EPOLL_CTL_MOD, pipe.reader), EINVAL);
}

BEHAVIOUR(polling, epoll_reports_all_at_once) {
  constexpr int count = 300;
  const int epoll = epoll_create1(0);
  int counters[count];
  for (int& counter : counters) CHECK(control(epoll, EPOLL_CTL_ADD, counter = eventfd(1, 0)) == 0);
  epoll_event events[count + 1];
  CHECK(epoll_wait(epoll, events, count + 1, 0) == count);
  CHECK_FAILS(syscall(SYS_epoll_wait, epoll, events, INT_MAX, 0), EINVAL);
  for (const int counter : counters) close(counter);
}

BEHAVIOUR(polling, descriptors_that_only_name) {
  const int name = open(".", O_PATH);
  CHECK(events_now(name, POLLIN) == POLLNVAL);
  CHECK_FAILS(control(epoll_create1(0), EPOLL_CTL_ADD, name), EBADF);
}

BEHAVIOUR(polling, select_timeouts) {
  const Pipe pipe;
  fd_set set{};
  FD_SET(pipe.writer, &set);
  timeval time{0, 5'000'000};
  CHECK(syscall(SYS_select, pipe.writer + 1, nullptr, &set, nullptr, &time) == 1 && time.tv_usec < 1'000'000);
  time = {0, -1};
  CHECK_FAILS(syscall(SYS_select, 0, nullptr, nullptr, nullptr, &time), EINVAL);
}

BEHAVIOUR(polling, epoll_forgets_at_the_last_close) {
  const int counter = eventfd(1, 0);
  const int epoll = epoll_of(counter);
  const int copy = dup(counter);
  CHECK(close(counter) == 0 && reported(epoll) == EPOLLIN);
  CHECK(close(copy) == 0 && reported(epoll) == 0);
  CHECK(eventfd(1, 0) == counter && reported(epoll) == 0);
  CHECK(control(epoll, EPOLL_CTL_ADD, counter) == 0 && reported(epoll) == EPOLLIN);
}

BEHAVIOUR(polling, epoll_nested) {
  const Pipe pipe;
  const int inner = epoll_of(pipe.reader);
  const int outer = epoll_of(inner);
  CHECK_FAILS(control(inner, EPOLL_CTL_ADD, outer), ELOOP);
  CHECK(reported(outer) == 0);
  const auto writer = soon([&] { put(pipe.writer, "x"); });
  CHECK(reported(outer, -1) == EPOLLIN && events_now(outer, POLLIN) == POLLIN && reported(inner) == EPOLLIN);
  CHECK(reads(pipe.reader, "x") && reported(outer) == 0 && events_now(inner, POLLIN) == 0);
}

BEHAVIOUR(polling, epoll_is_fair) {
  const int epoll = epoll_create1(0);
  for (int index = 0; index < 12; ++index) CHECK(control(epoll, EPOLL_CTL_ADD, eventfd(1, 0)) == 0);
  int reports[descriptor_limit] = {};
  for (int call = 0; call < 8; ++call) {
    epoll_event events[3];
    CHECK(epoll_wait(epoll, events, 3, 0) == 3);
    for (const epoll_event& event : events) CHECK(++reports[event.data.fd] == call / 4 + 1);
  }
}

BEHAVIOUR(polling, epoll_woken_by_another_thread) {
  const int epoll = epoll_create1(0);
  const int counter = eventfd(1, 0);
  const auto adder = soon([&] { CHECK(control(epoll, EPOLL_CTL_ADD, counter, EPOLLIN | EPOLLET) == 0); });
  CHECK(reported(epoll, -1) == EPOLLIN);
  const Pipe replies;
  const Thread pinger([&] {
    for (int round = 0; round < 200; ++round) {
      CHECK(eventfd_write(counter, 1) == 0 && reads(replies.reader, "x"));
    }
  });
  for (int round = 0; round < 200; ++round) {
    CHECK(reported(epoll, -1) == EPOLLIN);
    put(replies.writer, "x");
  }
}

}  // namespace
}  // namespace conformance
