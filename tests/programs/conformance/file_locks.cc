// More of the files group: record locks, of the process and of open files.
#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

int set_lock(int file, int command, short type, off_t start, off_t bytes, short whence = SEEK_SET) {
  struct flock lock = {type, whence, start, bytes, 0};
  return fcntl(file, command, &lock);
}

// What a write lock on that byte would meet.
bool meets(int file, off_t byte, short type, off_t start = 0, off_t bytes = 0) {
  struct flock lock = {F_WRLCK, SEEK_SET, byte, 1, 0};
  CHECK(fcntl(file, F_OFD_GETLK, &lock) == 0);
  return lock.l_type == type && (type == F_UNLCK || (lock.l_start == start && lock.l_len == bytes));
}

BEHAVIOUR(files, record_locks_split_and_join) {
  const int file = create_file("a", "0123456789");
  const int other = open("a", O_RDWR);
  CHECK(set_lock(file, F_SETLK, F_WRLCK, 0, 10) == 0 &&
        set_lock(file, F_SETLK, F_WRLCK, 0, 10, SEEK_END) == 0);
  CHECK(meets(other, 3, F_WRLCK, 0, 20) && meets(other, 20, F_UNLCK));
  CHECK(set_lock(file, F_SETLK, F_RDLCK, 10, -5) == 0 && set_lock(file, F_SETLK, F_UNLCK, 15, 1) == 0);
  CHECK(meets(other, 4, F_WRLCK, 0, 5) && meets(other, 5, F_RDLCK, 5, 5) && meets(other, 10, F_WRLCK, 10, 5));
  CHECK(meets(other, 15, F_UNLCK) && meets(other, 16, F_WRLCK, 16, 4));
  CHECK_FAILS(set_lock(file, F_SETLK, F_WRLCK, -1, 1), EINVAL);
  CHECK_FAILS(set_lock(file, F_SETLK, F_WRLCK, 1, -2), EINVAL);
  CHECK_FAILS(set_lock(file, F_SETLK, F_WRLCK, 0, 1, 9), EINVAL);
  CHECK_FAILS(set_lock(file, F_SETLK, F_WRLCK, LLONG_MAX, 2), EOVERFLOW);
  CHECK_FAILS(set_lock(file, F_GETLK, F_UNLCK, 0, 1), EINVAL);
  CHECK(close(open("a", O_RDONLY)) == 0 && meets(other, 4, F_UNLCK));  // any close ends them all
}

BEHAVIOUR(files, record_locks_of_open_files) {
  const int file = create_file("a");
  const int other = open("a", O_RDWR);
  CHECK(set_lock(file, F_OFD_SETLK, F_RDLCK, 0, 0) == 0 && set_lock(other, F_OFD_SETLK, F_RDLCK, 0, 1) == 0);
  CHECK_FAILS(set_lock(other, F_OFD_SETLK, F_WRLCK, 100, 1), EAGAIN);
  CHECK_FAILS(set_lock(file, F_SETLK, F_WRLCK, 100, 1), EAGAIN);
  const int copy = dup(file);
  CHECK(close(file) == 0 && meets(other, 100, F_RDLCK, 0, 0));
  const auto closer = soon([&] { CHECK(close(copy) == 0); });
  CHECK(set_lock(other, F_OFD_SETLKW, F_WRLCK, 0, 0) == 0);
}

BEHAVIOUR(files, no_record_lock_through_a_descriptor_that_was_closed_meanwhile) {
  const int holder = create_file("a");
  const int waiter = open("a", O_RDWR);
  CHECK(set_lock(holder, F_OFD_SETLK, F_WRLCK, 0, 0) == 0);
  const auto closer =
      soon([&] { CHECK(close(waiter) == 0 && set_lock(holder, F_OFD_SETLK, F_UNLCK, 0, 0) == 0); });
  CHECK_FAILS(set_lock(waiter, F_SETLKW, F_WRLCK, 0, 0), EBADF);
  CHECK(meets(holder, 0, F_UNLCK));
}

}  // namespace
}  // namespace conformance
