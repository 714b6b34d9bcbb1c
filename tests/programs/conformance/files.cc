// The contents of files, and the descriptors that reach them.
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

BEHAVIOUR(files, open_flags) {
  CHECK_FAILS(open("a", O_RDONLY), ENOENT);
  const int file = create_file("a", "one");
  CHECK_FAILS(open("a", O_RDWR | O_CREAT | O_EXCL, 0600), EEXIST);
  CHECK(reads(open("a", O_RDWR | O_CREAT, 0600), "one"));
  const int appending = open("a", O_WRONLY | O_APPEND);
  CHECK(lseek(appending, 0, SEEK_SET) == 0);
  put(appending, "two");
  CHECK(file_holds("a", "onetwo") && lseek(appending, 0, SEEK_CUR) == 6);
  char byte = 0;
  CHECK_FAILS(read(appending, &byte, 1), EBADF);
  CHECK_FAILS(write(open("a", O_RDONLY), &byte, 1), EBADF);
  CHECK(open("a", O_WRONLY | O_TRUNC) >= 0 && size_of(file) == 0);
  CHECK_FAILS(open("a", O_RDONLY | O_DIRECTORY), ENOTDIR);
  CHECK(symlink("a", "link") == 0);
  CHECK_FAILS(open("link", O_RDONLY | O_NOFOLLOW), ELOOP);
  const int path_only = open("a", O_PATH);
  CHECK(size_of(path_only) == 0);
  CHECK_FAILS(read(path_only, &byte, 1), EBADF);
  CHECK(fcntl(file, F_GETFD) == 0 && fcntl(open("a", O_RDONLY | O_CLOEXEC), F_GETFD) == FD_CLOEXEC);
}

BEHAVIOUR(files, tmpfile) {
  const int file = open(".", O_TMPFILE | O_RDWR, 0600);
  if (file < 0 && errno == EOPNOTSUPP) return skip("the file system has no O_TMPFILE");
  put(file, "nameless");
  struct stat status {};
  CHECK(fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 0);
  CHECK(lseek(file, 0, SEEK_SET) == 0 && reads(file, "nameless"));
}

BEHAVIOUR(files, offsets) {
  const int file = create_file("a", "0123456789");
  char buffer[8];
  CHECK(pwrite(file, "ab", 2, 4) == 2 && pread(file, buffer, 8, 3) == 7 && memcmp(buffer, "3ab6789", 7) == 0);
  CHECK(lseek(file, 0, SEEK_CUR) == 0 && pread(file, buffer, 8, 100) == 0);
  CHECK(lseek(file, -3, SEEK_END) == 7 && lseek(file, 1, SEEK_CUR) == 8);
  CHECK(reads(file, "89") && reads(file, ""));
  CHECK(lseek(file, 100, SEEK_SET) == 100 && reads(file, "") && size_of(file) == 10);
  CHECK_FAILS(lseek(file, -101, SEEK_CUR), EINVAL);
  CHECK_FAILS(lseek(file, 0, 99), EINVAL);
  CHECK_FAILS(pread(file, buffer, 1, -1), EINVAL);
  CHECK_FAILS(pread(Pipe().reader, buffer, 1, 0), ESPIPE);
  CHECK_FAILS(lseek(Pipe().reader, 0, SEEK_SET), ESPIPE);
}

BEHAVIOUR(files, vectors) {
  const int file = create_file("a");
  char first[] = "abc";
  char second[] = "defgh";
  const iovec parts[] = {{first, 3}, {nullptr, 0}, {second, 5}};
  CHECK(writev(file, parts, 3) == 8 && pwritev(file, parts, 3, 6) == 8 && file_holds("a", "abcdefabcdefgh"));
  CHECK(preadv(file, parts, 3, 1) == 8 && strcmp(first, "bcd") == 0 && strcmp(second, "efabc") == 0);
  CHECK(readv(file, parts, 3) == 6 && strcmp(first, "cde") == 0 && strcmp(second, "fghbc") == 0);
}

BEHAVIOUR(files, bad_buffers) {
  const int file = create_file("a", "text");
  char* forbidden = map(page, PROT_NONE);
  CHECK_FAILS(read(file, forbidden, 4), EFAULT);
  CHECK_FAILS(write(file, forbidden, 4), EFAULT);
  CHECK_FAILS(open(forbidden, O_RDONLY), EFAULT);
  CHECK(mprotect(forbidden, page, PROT_READ) == 0);
  CHECK_FAILS(read(file, forbidden, 4), EFAULT);
  CHECK(is_zero(forbidden, page) && reads(file, "text"));
  unmap(forbidden, page);
}

BEHAVIOUR(files, holes) {
  const int file = create_file("a", "x");
  constexpr off_t beyond_32_bits = (off_t{5} << 30) + 5;
  char buffer[2 * page];
  CHECK(pwrite(file, "y", 1, beyond_32_bits) == 1 && size_of(file) == beyond_32_bits + 1);
  CHECK(pread(file, buffer, sizeof(buffer), 1) == sizeof(buffer) && is_zero(buffer, sizeof(buffer)));
  CHECK(pread(file, buffer, sizeof(buffer), beyond_32_bits - page) == page + 1);
  CHECK(is_zero(buffer, page) && buffer[page] == 'y');
}

BEHAVIOUR(files, truncation) {
  char buffer[3 * page];
  const int file = create_patterned_file("a", sizeof(buffer));
  push_everything_out();
  CHECK(ftruncate(file, 100) == 0 && size_of(file) == 100 && truncate("a", sizeof(buffer)) == 0);
  CHECK(read(file, buffer, sizeof(buffer)) == sizeof(buffer));
  CHECK(has_pattern(buffer, 100) && is_zero(buffer + 100, sizeof(buffer) - 100));
  CHECK_FAILS(ftruncate(file, -1), EINVAL);
  CHECK_FAILS(ftruncate(open("a", O_RDONLY), 0), EINVAL);
  CHECK_FAILS(truncate(".", 0), EISDIR);
}

BEHAVIOUR(files, allocation) {
  const int file = memfd_create("every file system differs", 0);
  char buffer[3 * page];
  write_pattern(file, 2 * page);
  CHECK(fallocate(file, 0, page, 2 * page) == 0 && size_of(file) == 3 * page);
  CHECK(fallocate(file, 0, 0, 1) == 0 && fallocate(file, FALLOC_FL_KEEP_SIZE, 0, 9 * page) == 0);
  CHECK(size_of(file) == 3 * page && pread(file, buffer, sizeof(buffer), 0) == sizeof(buffer));
  CHECK(has_pattern(buffer, 2 * page) && is_zero(buffer + 2 * page, page));
  CHECK_FAILS(fallocate(file, 0, 0, 0), EINVAL);
}

BEHAVIOUR(files, contents_survive_eviction) {
  constexpr size_t bytes = 4 * mebibyte + 123;
  const int file = create_patterned_file("a", bytes);
  char* buffer = map(bytes);
  memset(buffer, 1, bytes);
  push_everything_out();
  CHECK(read(file, buffer, bytes) == bytes && has_pattern(buffer, bytes));
  const int copy = create_file("b");
  CHECK(write(copy, buffer, bytes) == bytes && reads_pattern_to_end(open("b", O_RDONLY), bytes));
  unmap(buffer, bytes);
}

BEHAVIOUR(files, unlinked_but_open) {
  const int file = create_file("a", "old");
  struct stat status {};
  CHECK(unlink("a") == 0 && fstat(file, &status) == 0 && status.st_nlink == 0);
  create_file("a", "new");
  CHECK(pwrite(file, "er", 2, 3) == 2);
  push_everything_out();
  CHECK(reads(file, "older") && file_holds("a", "new"));
}

BEHAVIOUR(files, duplicates) {
  const int file = create_file("a", "0123456789");
  const int copy = dup(file);
  CHECK(lseek(file, 4, SEEK_SET) == 4 && lseek(copy, 0, SEEK_CUR) == 4);
  CHECK(dup3(file, 100, O_CLOEXEC) == 100 && dup2(100, 100) == 100 && fcntl(100, F_GETFD) == FD_CLOEXEC);
  CHECK(fcntl(100, F_DUPFD, 100) == 101 && fcntl(101, F_GETFD) == 0);
  CHECK(fcntl(file, F_DUPFD_CLOEXEC, 100) == 102 && fcntl(102, F_GETFD) == FD_CLOEXEC);
  CHECK_FAILS(dup3(file, file, 0), EINVAL);
  CHECK_FAILS(dup2(200, 100), EBADF);
  const Pipe pipe;
  CHECK(dup2(file, pipe.writer) == pipe.writer && reads(pipe.reader, ""));
  CHECK(close(file) == 0 && reads(100, "456789") && dup(copy) == file);
  CHECK_FAILS(close(200), EBADF);
}

BEHAVIOUR(files, status_flags) {
  const int file = create_file("a", "one");
  const int copy = dup(file);
  constexpr int interesting = O_ACCMODE | O_APPEND | O_NONBLOCK | O_CREAT | O_EXCL;
  CHECK((fcntl(file, F_GETFL) & interesting) == O_RDWR);
  CHECK(fcntl(file, F_SETFL, O_WRONLY | O_APPEND | O_NONBLOCK) == 0);
  CHECK((fcntl(copy, F_GETFL) & interesting) == (O_RDWR | O_APPEND | O_NONBLOCK));
  put(copy, "two");
  CHECK(file_holds("a", "onetwo"));
  CHECK(fcntl(file, F_SETFD, FD_CLOEXEC) == 0 && fcntl(file, F_GETFD) == FD_CLOEXEC);
  CHECK(fcntl(copy, F_GETFD) == 0);
}

BEHAVIOUR(files, record_locks) {
  const int file = create_file("a", "text");
  const int other = open("a", O_RDWR);
  struct flock lock = {F_WRLCK, SEEK_SET, 0, 10, 0};
  // They belong to the process, which never conflicts with itself.
  CHECK(fcntl(file, F_SETLK, &lock) == 0 && fcntl(other, F_SETLKW, &lock) == 0);
  CHECK_FAILS(fcntl(open("a", O_RDONLY), F_SETLK, &lock), EBADF);
  CHECK(fcntl(other, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK && fcntl(file, F_SETLK, &lock) == 0);
}

BEHAVIOUR(files, whole_file_locks) {
  const int first = create_file("a");
  const int second = open("a", O_RDONLY);
  CHECK(flock(first, LOCK_SH) == 0 && flock(second, LOCK_SH | LOCK_NB) == 0);
  CHECK(flock(second, LOCK_UN) == 0 && flock(first, LOCK_EX | LOCK_NB) == 0);
  const int copy = dup(first);
  CHECK(flock(copy, LOCK_EX | LOCK_NB) == 0 && close(first) == 0);
  CHECK_FAILS(flock(second, LOCK_SH | LOCK_NB), EWOULDBLOCK);
  const auto closer = soon([&] { CHECK(close(copy) == 0); });
  CHECK(flock(second, LOCK_EX) == 0);
}

BEHAVIOUR(files, syncing) {
  const int file = create_file("a", "text");
  CHECK(fsync(file) == 0 && fdatasync(file) == 0 && fsync(open(".", O_RDONLY)) == 0);
  CHECK_FAILS(fsync(Pipe().writer), EINVAL);
}

BEHAVIOUR(files, copying_in_the_kernel) {
  constexpr off_t bytes = 200'000;
  const int source = create_patterned_file("source", bytes);
  const int sent = create_file("sent");
  off_t offset = 0;
  while (offset < bytes) CHECK(sendfile(sent, source, &offset, mebibyte) > 0);
  CHECK(lseek(source, 0, SEEK_CUR) == 0 && reads_pattern_to_end(open("sent", O_RDONLY), bytes));
  const int copied = create_file("copied");
  for (offset = 0; offset < bytes;) CHECK(copy_file_range(source, nullptr, copied, &offset, 70'001, 0) > 0);
  CHECK(copy_file_range(source, nullptr, copied, &offset, 1, 0) == 0 && reads_pattern_to_end(copied, bytes));
  const Pipe pipe;
  CHECK(sendfile(pipe.writer, create_file("short", "text"), nullptr, 100) == 4 && reads(pipe.reader, "text"));
}

BEHAVIOUR(files, memfd) {
  const int file = memfd_create("name", MFD_CLOEXEC);
  CHECK(fcntl(file, F_GETFD) == FD_CLOEXEC && size_of(file) == 0 && ftruncate(file, 4) == 0);
  char* view = map(page, read_write, MAP_SHARED, file);
  strcpy(view, "text");  // NOLINT(clang-analyzer-security.insecureAPI.strcpy)
  CHECK(reads(file, "text"));
  unmap(view, page);
}

BEHAVIOUR(files, closing_ranges) {
  const int file = create_file("a");
  for (const int number : {100, 101, 103, 104}) CHECK(dup2(file, number) == number);
  CHECK(close_range(101, 103, 0) == 0 && fcntl(100, F_GETFD) == 0 && fcntl(104, F_GETFD) == 0);
  CHECK(fcntl(101, F_GETFD) == -1 && fcntl(103, F_GETFD) == -1);
  CHECK(close_range(104, ~0U, CLOSE_RANGE_CLOEXEC) == 0 && fcntl(104, F_GETFD) == FD_CLOEXEC);
  CHECK_FAILS(close_range(101, 100, 0), EINVAL);
}

BEHAVIOUR(files, too_many_descriptors) {
  rlimit original{};
  CHECK(getrlimit(RLIMIT_NOFILE, &original) == 0);
  const rlimit low{64, original.rlim_max};
  const int file = create_file("a", "kept");
  CHECK(setrlimit(RLIMIT_NOFILE, &low) == 0);
  int last = -1;
  for (int copy = dup(file); copy >= 0; copy = dup(file)) last = copy;
  CHECK(errno == EMFILE && last > file && last < 64);
  CHECK_FAILS(open("a", O_WRONLY | O_TRUNC), EMFILE);
  CHECK_FAILS(open("b", O_WRONLY | O_CREAT, 0600), EMFILE);
  CHECK(reads(file, "kept") && access("b", F_OK) == -1);
  CHECK_FAILS(dup2(file, 64), EBADF);
  int ends[2];
  CHECK(close(last) == 0);
  CHECK_FAILS(pipe(ends), EMFILE);
  CHECK(open("a", O_RDONLY) == last && setrlimit(RLIMIT_NOFILE, &original) == 0);
}

BEHAVIOUR(files, devices) {
  const int null = open("/dev/null", O_RDWR | O_TRUNC);
  struct stat status {};
  CHECK(fstat(null, &status) == 0 && S_ISCHR(status.st_mode) && isatty(null) == 0);
  CHECK(write(null, "x", 1) == 1 && reads(null, ""));
  char first[64];
  char second[64];
  const int random = open("/dev/urandom", O_RDONLY);
  CHECK(read(random, first, 64) == 64 && read(random, second, 64) == 64 && memcmp(first, second, 64) != 0);
  const int zero = open("/dev/zero", O_RDWR);
  CHECK(read(zero, first, 64) == 64 && is_zero(first, 64));
  char* zeros = map(page, read_write, MAP_PRIVATE, zero);
  CHECK(is_zero(zeros, page));
  unmap(zeros, page);
  CHECK_FAILS(write(open("/dev/full", O_WRONLY), "x", 1), ENOSPC);
}

BEHAVIOUR(files, descriptors_by_path) {
  const Pipe pipe;
  CHECK(dup2(create_file("a", "text"), 100) == 100 && dup2(pipe.reader, 101) == 101);
  put(pipe.writer, "piped");
  CHECK(file_holds("/dev/fd/100", "text") && file_holds("/dev/fd/101", "piped"));
  CHECK_FAILS(open("/dev/fd/102", O_RDONLY), ENOENT);
}

BEHAVIOUR(files, descriptors_are_links) {
  char path[32];
  char target[4096] = {};
  struct stat status {};
  snprintf(path, sizeof(path), "/proc/self/fd/%d", open("/", O_RDONLY));
  CHECK(lstat(path, &status) == 0 && S_ISLNK(status.st_mode));
  CHECK(readlink(path, target, sizeof(target)) == 1 && target[0] == '/');
  snprintf(path, sizeof(path), "/proc/self/fd/%d", create_file("linked"));
  CHECK(readlink(path, target, sizeof(target)) > 0 && strcmp(strrchr(target, '/'), "/linked") == 0);
}

BEHAVIOUR(files, large_copy_in_one_call) {
  const int source = create_patterned_file("source", mebibyte + 1);
  const int target = create_file("target");
  off_t offset = 0;
  CHECK(sendfile(target, source, &offset, 2 * mebibyte) == mebibyte + 1 && offset == mebibyte + 1);
  CHECK(lseek(target, 0, SEEK_SET) == 0 && reads_pattern_to_end(target, mebibyte + 1));
}

BEHAVIOUR(files, own_executable) {
  char path[PATH_MAX] = {};
  char magic[4];
  CHECK(readlink("/proc/self/exe", path, sizeof(path) - 1) > 0 && path[0] == '/');
  const int file = open("/proc/self/exe", O_RDONLY);
  CHECK(read(file, magic, 4) == 4 && memcmp(magic, "\177ELF", 4) == 0);
  CHECK(size_of(open(path, O_RDONLY)) == size_of(file));
}

bool maps_show(const void* address, const char* permissions) {
  FILE* maps = fopen("/proc/self/maps", "r");
  CHECK(maps != nullptr);
  bool shown = false;
  uintptr_t previous_end = 0;
  for (char line[PATH_MAX + 128]; fgets(line, sizeof(line), maps) != nullptr;) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    char listed[5];
    CHECK(sscanf(line, "%lx-%lx %4s", &start, &end, listed) == 3 && previous_end <= start && start < end);
    if (reinterpret_cast<uintptr_t>(address) - start < end - start) shown = strcmp(listed, permissions) == 0;
    previous_end = end;
  }
  fclose(maps);
  return shown;
}

BEHAVIOUR(files, own_maps) {
  const char on_stack = 0;
  char* start = map(3 * page);
  CHECK(mprotect(start + page, page, PROT_READ) == 0);
  CHECK(maps_show(start, "rw-p") && maps_show(start + page, "r--p") && maps_show(&on_stack, "rw-p"));
  CHECK(maps_show(reinterpret_cast<void*>(maps_show), "r-xp"));
  unmap(start, 3 * page);
}

BEHAVIOUR(files, main_threads_stack) {
  pthread_attr_t attributes;
  void* bottom = nullptr;
  size_t bytes = 0;
  CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);  // reads /proc/self/maps
  CHECK(pthread_attr_getstack(&attributes, &bottom, &bytes) == 0 && bytes >= mebibyte);
  CHECK(reinterpret_cast<uintptr_t>(&bytes) - reinterpret_cast<uintptr_t>(bottom) < bytes);
  pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace conformance
