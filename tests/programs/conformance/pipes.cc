// Pipes' sizes and packets, pipes with names, and splice(), tee() and vmsplice().
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

size_t fill_up(int descriptor) {
  const char block[page] = {};
  size_t total = 0;
  for (ssize_t count = 0; (count = write(descriptor, block, sizeof(block))) > 0;) total += count;
  CHECK(errno == EAGAIN);
  return total;
}

int unread_bytes(int descriptor) {
  int count = -1;
  CHECK(ioctl(descriptor, FIONREAD, &count) == 0);
  return count;
}

ssize_t splice_on(int source, int target, size_t bytes, unsigned flags = 0) {
  return splice(source, nullptr, target, nullptr, bytes, flags);
}

BEHAVIOUR(pipes, sizes) {
  const Pipe pipe(O_NONBLOCK);
  char block[page];
  CHECK(fcntl(pipe.writer, F_SETPIPE_SZ, 1) == page && fcntl(pipe.reader, F_GETPIPE_SZ) == page);
  CHECK(fill_up(pipe.writer) == page && events_now(pipe.writer, POLLOUT) == 0);
  CHECK(fcntl(pipe.reader, F_SETPIPE_SZ, 5 * page) == 8 * page &&
        events_now(pipe.writer, POLLOUT) == POLLOUT);
  CHECK(fill_up(pipe.writer) == 7 * page && unread_bytes(pipe.reader) == 8 * page);
  CHECK_FAILS(fcntl(pipe.writer, F_SETPIPE_SZ, 4 * page), EBUSY);
  CHECK(read(pipe.reader, block, page - 1) == page - 1 && events_now(pipe.writer, POLLOUT) == 0);
  CHECK(read(pipe.reader, block, 1) == 1 && events_now(pipe.writer, POLLOUT) == POLLOUT);
  CHECK_FAILS(fcntl(pipe.writer, F_SETPIPE_SZ, -1), EINVAL);
  CHECK_FAILS(fcntl(create_file("a"), F_GETPIPE_SZ), EBADF);
}

BEHAVIOUR(pipes, small_writes_share_a_page) {
  const Pipe pipe(O_NONBLOCK);
  CHECK(fcntl(pipe.writer, F_SETPIPE_SZ, page) == page);
  for (size_t count = 0; count < page / 4; ++count) put(pipe.writer, "four");
  CHECK_FAILS(write(pipe.writer, "x", 1), EAGAIN);
}

BEHAVIOUR(pipes, packets) {
  const Pipe pipe(O_DIRECT);
  char first[2];
  for (const char* packet : {"one", "two", "three"}) put(pipe.writer, packet);
  CHECK(reads(pipe.reader, "one") && read(pipe.reader, first, 2) == 2 && reads(pipe.reader, "three"));
}

BEHAVIOUR(pipes, both_ends_are_one_inode) {
  const Pipe pipe;
  struct stat one {};
  struct stat other {};
  char path[32];
  CHECK(fstat(pipe.reader, &one) == 0 && fstat(pipe.writer, &other) == 0 && one.st_ino == other.st_ino);
  snprintf(path, sizeof(path), "/proc/self/fd/%d", pipe.reader);
  put(open(path, O_WRONLY), "again");
  CHECK(S_ISFIFO(one.st_mode) && reads(pipe.reader, "again"));
  CHECK_FAILS(pread(pipe.reader, path, 1, 0), ESPIPE);
  CHECK_FAILS(fsync(pipe.writer), EINVAL);
}

BEHAVIOUR(pipes, named_without_waiting) {
  struct stat status {};
  CHECK(mkfifo("fifo", 0666) == 0 && stat("fifo", &status) == 0 && status.st_mode == (S_IFIFO | 0644));
  CHECK_FAILS(mkfifo("fifo", 0600), EEXIST);
  CHECK_FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
  const int reader = open("fifo", O_RDONLY | O_NONBLOCK);
  CHECK(reader >= 0 && reads(reader, "") && events_now(reader, POLLIN) == 0);
  const int one = open("fifo", O_WRONLY | O_TRUNC);
  const int other = open("fifo", O_WRONLY);
  put(one, "a");
  put(other, "b");
  CHECK(close(one) == 0 && reads(reader, "ab") && events_now(reader, POLLIN) == 0);
  put(other, "lost");
  CHECK(close(other) == 0 && events_now(reader, POLLIN) == (POLLIN | POLLHUP) && close(reader) == 0);
  const int both = open("fifo", O_RDWR);
  CHECK(unread_bytes(both) == 0 && unlink("fifo") == 0);
  put(both, "to itself");
  CHECK(reads(both, "to itself"));
}

BEHAVIOUR(pipes, opening_waits_for_the_other_end) {
  CHECK(mkfifo("fifo", 0600) == 0);
  const auto write_and_leave = [] {
    const int writer = open("fifo", O_WRONLY);
    write_pattern(writer, 200'000);
    CHECK(close(writer) == 0);
  };
  const auto read_and_leave = [] {
    const int reader = open("fifo", O_RDONLY);
    CHECK(reads_pattern_to_end(reader, 200'000) && close(reader) == 0);
  };
  {
    const auto writer = soon(write_and_leave);
    read_and_leave();
  }
  const auto reader = soon(read_and_leave);
  write_and_leave();
}

BEHAVIOUR(pipes, a_signal_ends_the_wait_to_open) {
  CHECK(mkfifo("fifo", 0600) == 0);
  count_deliveries(SIGALRM);
  CHECK(ualarm(5000, 5000) == 0);
  CHECK_FAILS(open("fifo", O_RDONLY), EINTR);
  ualarm(0, 0);
  CHECK_FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
}

BEHAVIOUR(pipes, splicing_files) {
  const Pipe pipe;
  const int source = create_file("source", "0123456789");
  const int target = create_file("target", "......");
  off64_t offset = 6;
  CHECK(splice_on(source, pipe.writer, 2) == 2 && lseek(source, 0, SEEK_CUR) == 2);
  CHECK(splice(source, &offset, pipe.writer, nullptr, 100, 0) == 4 && offset == 10);
  CHECK(splice(source, &offset, pipe.writer, nullptr, 100, 0) == 0 && lseek(source, 0, SEEK_CUR) == 2);
  offset = 4;
  CHECK(splice(pipe.reader, nullptr, target, &offset, 3, 0) == 3 && offset == 7);
  CHECK(splice_on(pipe.reader, target, 100) == 3 && file_holds("target", "789.016"));
  CHECK_FAILS(splice_on(pipe.reader, target, 1, SPLICE_F_NONBLOCK), EAGAIN);
  CHECK(close(pipe.writer) == 0 && splice_on(pipe.reader, target, 1) == 0);
}

// The sockets and the pipe fill up again and again, so many a call moves less than it could read.
void relay(Connection in, Connection out) {
  constexpr size_t bytes = mebibyte + 17;
  CHECK(fcntl(out.client, F_SETFL, O_NONBLOCK) == 0);
  const Pipe pipe;
  const Thread writer([&] {
    write_pattern(in.client, bytes);
    CHECK(close(in.client) == 0);
  });
  const auto reader = soon([&] { CHECK(reads_pattern_to_end(out.server, bytes)); });
  for (ssize_t held = 0; (held = splice_on(in.server, pipe.writer, 50'001)) != 0;) {
    for (CHECK(held > 0); held > 0;) {
      const ssize_t moved = splice_on(pipe.reader, out.client, held);
      CHECK(moved > 0 || (errno == EAGAIN && await_events(out.client, POLLOUT) == POLLOUT));
      held -= moved > 0 ? moved : 0;
      CHECK(unread_bytes(pipe.reader) == held);
    }
  }
  CHECK(close(out.client) == 0);
}

BEHAVIOUR(pipes, splicing_sockets_loses_nothing) {
  int in[2];
  int out[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, in) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, out) == 0);
  CHECK_FAILS(splice_on(in[1], Pipe().writer, 1, SPLICE_F_NONBLOCK), EAGAIN);
  relay({in[0], in[1]}, {out[0], out[1]});
  relay(connection(), connection());
}

BEHAVIOUR(pipes, a_full_pipe_takes_nothing_from_its_source) {
  const Pipe full(O_NONBLOCK);
  const Pipe other;
  const int file = create_file("a", "kept");
  fill_up(full.writer);
  put(other.writer, "kept");
  CHECK_FAILS(splice_on(file, full.writer, 4), EAGAIN);
  CHECK_FAILS(splice_on(other.reader, full.writer, 4), EAGAIN);
  count_deliveries(SIGPIPE);
  CHECK(close(full.reader) == 0);
  CHECK_FAILS(splice_on(other.reader, full.writer, 4), EPIPE);
  CHECK(deliveries(SIGPIPE) == 1 && reads(file, "kept") && reads(other.reader, "kept"));
}

BEHAVIOUR(pipes, tee_and_vmsplice) {
  const Pipe first;
  const Pipe second;
  char text[] = "one two";
  char back[8] = {};
  const iovec pieces[] = {{text + 4, 3}, {text, 3}};
  const iovec room{back, sizeof(back)};
  CHECK_FAILS(tee(first.reader, second.writer, 4, SPLICE_F_NONBLOCK), EAGAIN);
  CHECK_FAILS(vmsplice(first.reader, &room, 1, SPLICE_F_NONBLOCK), EAGAIN);
  const auto writer = soon([&] { CHECK(vmsplice(first.writer, pieces, 2, 0) == 6); });
  CHECK(tee(first.reader, second.writer, 4, 0) == 4 && splice_on(first.reader, second.writer, 2) == 2);
  CHECK(reads(second.reader, "twootw") && vmsplice(first.reader, &room, 1, 0) == 4 &&
        strcmp(back, "oone") == 0);
}

BEHAVIOUR(pipes, splice_refusals) {
  const Pipe pipe;
  const int file = create_file("a", "text");
  const iovec piece{&errno, 1};
  off64_t offset = -1;
  put(pipe.writer, "text");
  CHECK_FAILS(splice_on(file, create_file("b"), 1), EINVAL);
  CHECK_FAILS(splice_on(pipe.reader, pipe.writer, 1), EINVAL);
  CHECK_FAILS(splice_on(file, pipe.writer, 1, 0x100), EINVAL);
  CHECK_FAILS(splice_on(pipe.reader, open("a", O_WRONLY | O_APPEND), 1), EINVAL);
  CHECK_FAILS(splice_on(pipe.reader, eventfd(0, 0), 4), EINVAL);
  CHECK_FAILS(splice_on(open(".", O_RDONLY), pipe.writer, 1), EINVAL);
  CHECK_FAILS(splice(file, &offset, pipe.writer, nullptr, 1, 0), EINVAL);
  CHECK_FAILS(splice(pipe.reader, &offset, file, nullptr, 1, 0), ESPIPE);
  CHECK_FAILS(splice(file, reinterpret_cast<off64_t*>(8), pipe.writer, nullptr, 1, 0), EFAULT);
  CHECK_FAILS(splice_on(file, pipe.reader, 1), EBADF);
  CHECK_FAILS(splice_on(-1, pipe.writer, 1), EBADF);
  CHECK_FAILS(tee(pipe.reader, file, 1, 0), EINVAL);
  CHECK_FAILS(tee(pipe.reader, pipe.writer, 1, 0), EINVAL);
  CHECK_FAILS(vmsplice(file, &piece, 1, 0), EBADF);
  CHECK_FAILS(vmsplice(pipe.writer, &piece, 1025, 0), EINVAL);
  CHECK(reads(pipe.reader, "text"));
}

}  // namespace
}  // namespace conformance
