// More of the files group: the rarer forms of its calls, and what they refuse.
#include <dirent.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <utime.h>

#include <climits>
#include <cstddef>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr int unknown_flag = 1 << 28;
constexpr int closed = 200;

struct stat status_of(const char* path) {
  struct stat status {};
  CHECK(lstat(path, &status) == 0);
  return status;
}

int rename_with(const char* from, const char* to, unsigned flags) {
  return renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
}

BEHAVIOUR(files, exchanging_names) {
  create_file("a", "first");
  create_file("b", "second");
  CHECK(rename_with("a", "b", RENAME_EXCHANGE) == 0 && file_holds("a", "second") && file_holds("b", "first"));
  CHECK(mkdir("d", 0777) == 0 && mkdir("d/e", 0777) == 0 && mkdir("d/e/f", 0777) == 0);
  CHECK_FAILS(rename_with("a", "missing", RENAME_EXCHANGE), ENOENT);
  CHECK_FAILS(rename_with("a", "b", RENAME_EXCHANGE | RENAME_NOREPLACE), EINVAL);
  CHECK_FAILS(rename_with("a", "b", unknown_flag), EINVAL);
  CHECK_FAILS(rename_with("d", "d/e", RENAME_EXCHANGE), EINVAL);
  CHECK_FAILS(rename_with("d/e", "d", RENAME_EXCHANGE), EINVAL);
  CHECK_FAILS(rename_with("a", ".", RENAME_NOREPLACE), EEXIST);
  CHECK_FAILS(rename("d/e/f", "d"), ENOTEMPTY);
  CHECK_FAILS(rename("a", "new/"), ENOTDIR);
  const int inner = open("d/e", O_RDONLY);
  CHECK(rename_with("a", "d/e", RENAME_EXCHANGE) == 0 && file_holds("d/e", "second") && rmdir("a/f") == 0);
  struct stat parent {};
  CHECK(fstatat(inner, "..", &parent, 0) == 0 && parent.st_ino == status_of(".").st_ino);
  CHECK(rename_with("b", "c", RENAME_NOREPLACE) == 0 && file_holds("c", "first"));
}

BEHAVIOUR(files, refused_opens) {
  create_file("a", "kept");
  CHECK(mkdir("d", 0777) == 0);
  CHECK_FAILS(open("d", O_RDONLY | O_TRUNC), EISDIR);
  CHECK_FAILS(open("a/", O_WRONLY | O_CREAT, 0600), EISDIR);
  CHECK_FAILS(open("new/", O_WRONLY | O_CREAT, 0600), EISDIR);
  CHECK_FAILS(open("missing", O_TMPFILE | O_RDONLY, 0600), EINVAL);
  CHECK_FAILS(open("d", O_TMPFILE | O_CREAT | O_RDWR, 0600), EINVAL);
  CHECK_FAILS(open("a", O_TMPFILE | O_RDWR, 0600), ENOTDIR);
  CHECK((fcntl(open("a", O_RDONLY | unknown_flag), F_GETFL) & unknown_flag) == 0 && file_holds("a", "kept"));
  CHECK_FAILS(symlink("x", "a/"), EEXIST);
  CHECK_FAILS(symlink("x", "new/"), ENOENT);
  CHECK(mkdir("sticky", 05777) == 0 && (status_of("sticky").st_mode & 05777) == 01755);
}

BEHAVIOUR(files, descriptors_that_only_name) {
  create_file("a", "text");
  CHECK(symlink("a", "link") == 0);
  const int file = open("a", O_PATH);
  char buffer[256];
  CHECK_FAILS(lseek(file, 0, SEEK_SET), EBADF);
  CHECK_FAILS(fchmod(file, 0), EBADF);
  CHECK_FAILS(fchown(file, -1, -1), EBADF);
  CHECK_FAILS(futimens(file, nullptr), EBADF);
  CHECK_FAILS(ftruncate(file, 0), EBADF);
  CHECK_FAILS(fsync(file), EBADF);
  CHECK_FAILS(getdents64(open(".", O_PATH), buffer, sizeof(buffer)), EBADF);
  CHECK_FAILS(readlinkat(file, "", buffer, sizeof(buffer)), ENOENT);
  CHECK(readlinkat(open("link", O_PATH | O_NOFOLLOW), "", buffer, sizeof(buffer)) == 1 && buffer[0] == 'a');
}

int link_descriptor(int file, const char* name) {
  char path[32];
  snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
  return linkat(AT_FDCWD, path, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
}

BEHAVIOUR(files, linking_nameless_files) {
  const int removed = create_file("a");
  CHECK_FAILS(linkat(AT_FDCWD, "a", AT_FDCWD, "b", unknown_flag), EINVAL);
  CHECK_FAILS(link(".", "a"), EEXIST);
  CHECK(unlink("a") == 0);
  CHECK_FAILS(link_descriptor(removed, "b"), ENOENT);
  const int nameless = open(".", O_TMPFILE | O_RDWR, 0600);
  if (nameless < 0 && errno == EOPNOTSUPP) return;  // files.tmpfile reports that
  put(nameless, "text");
  CHECK(link_descriptor(nameless, "b") == 0 && file_holds("b", "text"));
  CHECK_FAILS(link_descriptor(open(".", O_TMPFILE | O_RDWR | O_EXCL, 0600), "c"), ENOENT);
}

BEHAVIOUR(files, unknown_flags) {
  const int file = create_file("a");
  struct stat status {};
  struct statx extended {};
  CHECK_FAILS(fstatat(AT_FDCWD, "a", &status, unknown_flag), EINVAL);
  CHECK_FAILS(statx(AT_FDCWD, "a", unknown_flag, STATX_SIZE, &extended), EINVAL);
  CHECK_FAILS(statx(AT_FDCWD, "a", AT_STATX_SYNC_TYPE, STATX_SIZE, &extended), EINVAL);
  CHECK_FAILS(statx(AT_FDCWD, "a", 0, STATX__RESERVED, &extended), EINVAL);
  CHECK_FAILS(syscall(SYS_faccessat2, AT_FDCWD, "a", F_OK, unknown_flag), EINVAL);
  CHECK_FAILS(access("missing", 8), EINVAL);
  CHECK_FAILS(fchownat(AT_FDCWD, "a", -1, -1, unknown_flag), EINVAL);
  CHECK_FAILS(utimensat(AT_FDCWD, "a", nullptr, unknown_flag), EINVAL);
  CHECK_FAILS(syscall(SYS_utimensat, file, nullptr, nullptr, AT_SYMLINK_NOFOLLOW), EINVAL);
  CHECK_FAILS(lseek(Pipe().reader, 0, 99), EINVAL);
  CHECK_FAILS(truncate("missing", -1), EINVAL);
  CHECK_FAILS(getxattr("missing", "user.x", nullptr, 0), ENOENT);
  CHECK_FAILS(flistxattr(closed, nullptr, 0), EBADF);
}

BEHAVIOUR(files, modes_without_following) {
  constexpr int fchmodat2 = 452;
  create_file("a");
  CHECK(symlink("a", "link") == 0);
  const long result = syscall(fchmodat2, AT_FDCWD, "a", 0640, AT_SYMLINK_NOFOLLOW);
  if (result == -1 && errno == ENOSYS) return skip("fchmodat2 came with Linux 6.6");
  CHECK(result == 0 && status_of("a").st_mode == (S_IFREG | 0640));
  CHECK_FAILS(syscall(fchmodat2, AT_FDCWD, "link", 0600, AT_SYMLINK_NOFOLLOW), EOPNOTSUPP);
  CHECK_FAILS(syscall(fchmodat2, AT_FDCWD, "a", 0600, unknown_flag), EINVAL);
  CHECK(syscall(fchmodat2, open("a", O_PATH), "", 0604, AT_EMPTY_PATH) == 0 &&
        status_of("a").st_mode == (S_IFREG | 0604));
}

BEHAVIOUR(files, older_calls_for_times) {
  const int file = create_file("a");
  const utimbuf seconds{1000, 2000};
  CHECK(syscall(SYS_utime, "a", &seconds) == 0 && status_of("a").st_atime == 1000 &&
        status_of("a").st_mtime == 2000);
  const timeval precise[] = {{3000, 1}, {4000, 999'999}};
  CHECK(syscall(SYS_utimes, "a", precise) == 0 && status_of("a").st_mtim.tv_nsec == 999'999'000);
  const timeval later[] = {{5000, 0}, {6000, 0}};
  CHECK(syscall(SYS_futimesat, open(".", O_RDONLY), "a", later) == 0 && status_of("a").st_mtime == 6000);
  CHECK(syscall(SYS_futimesat, file, nullptr, precise) == 0 && status_of("a").st_mtime == 4000);
  const timeval invalid[] = {{0, 0}, {0, 1'000'000}};
  CHECK_FAILS(syscall(SYS_utimes, "a", invalid), EINVAL);
  CHECK(syscall(SYS_utime, "a", nullptr) == 0 && status_of("a").st_mtime > time(nullptr) - 60);
  const timespec neither[] = {{0, UTIME_OMIT}, {0, UTIME_OMIT}};
  CHECK(utimensat(AT_FDCWD, "missing", neither, 0) == 0);
  CHECK_FAILS(syscall(SYS_utimensat, AT_FDCWD, nullptr, nullptr, 0), EFAULT);
}

BEHAVIOUR(files, older_listing) {
  create_file("name");
  alignas(dirent64) char buffer[256];
  const long bytes = syscall(SYS_getdents, open(".", O_RDONLY), buffer, sizeof(buffer));
  int files = 0;
  int folders = 0;
  for (long offset = 0; offset < bytes;) {
    const char* name = buffer + offset + offsetof(dirent64, d_type);
    offset += reinterpret_cast<dirent64*>(buffer + offset)->d_reclen;
    const char type = buffer[offset - 1];
    files += strcmp(name, "name") == 0 && (type == DT_REG || type == DT_UNKNOWN) ? 1 : 0;
    folders += name[0] == '.' && (type == DT_DIR || type == DT_UNKNOWN) ? 1 : 0;
  }
  CHECK(files == 1 && folders == 2);
}

BEHAVIOUR(files, finding_holes) {
  const int file = memfd_create("every file system differs", 0);
  constexpr off_t far = off_t{5} << 30;
  constexpr off_t whole_page = 2 * mebibyte;  // a huge one
  CHECK(pwrite(file, "x", 1, 0) == 1 && pwrite(file, "y", 1, far) == 1 && ftruncate(file, 2 * far) == 0);
  push_everything_out();
  const off_t hole = lseek(file, 0, SEEK_HOLE);
  CHECK(lseek(file, 1, SEEK_DATA) == 1 && hole > 0 && hole <= whole_page &&
        lseek(file, hole + 1, SEEK_HOLE) == hole + 1);
  CHECK(lseek(file, hole, SEEK_DATA) == far && lseek(file, 0, SEEK_CUR) == far);
  CHECK_FAILS(lseek(file, far + whole_page, SEEK_DATA), ENXIO);
  const int plain = create_file("a", "text");
  CHECK(lseek(plain, 2, SEEK_DATA) == 2 && lseek(plain, 0, SEEK_HOLE) == 4);
  CHECK_FAILS(lseek(plain, 4, SEEK_HOLE), ENXIO);
  CHECK_FAILS(lseek(plain, -1, SEEK_DATA), ENXIO);
}

BEHAVIOUR(files, punching_holes) {
  constexpr int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  for (const int file : {memfd_create("punched", 0), create_file("a")}) {
    write_pattern(file, 20 * page);
    char* view = map(20 * page, read_write, MAP_SHARED, file);
    CHECK(has_pattern(view, 20 * page));
    if (fallocate(file, punch, 100, 12 * page) == 0) {
      CHECK(has_pattern(view, 100) && is_zero(view + 100, 12 * page) &&
            has_pattern(view + 12 * page + 100, page, 12 * page + 100));
      CHECK(fallocate(file, punch, 19 * page, 9 * page) == 0 && is_zero(view + 19 * page, page) &&
            size_of(file) == 20 * page);
    } else {
      CHECK(errno == EOPNOTSUPP && file == open("a", O_RDONLY) - 1);  // a host's file system may lack it
    }
    if (fallocate(file, FALLOC_FL_ZERO_RANGE, 18 * page, 3 * page) == 0)
      CHECK(is_zero(view + 18 * page, 2 * page) && size_of(file) == 21 * page);
    unmap(view, 20 * page);
  }
}

BEHAVIOUR(files, refused_allocations) {
  const int file = create_file("a");
  CHECK_FAILS(fallocate(file, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
  CHECK_FAILS(fallocate(file, unknown_flag, 0, 1), EOPNOTSUPP);
  CHECK_FAILS(fallocate(file, 0, -1, 1), EINVAL);
  CHECK_FAILS(fallocate(file, FALLOC_FL_KEEP_SIZE, LLONG_MAX, 2), EFBIG);
  CHECK_FAILS(fallocate(open("a", O_RDONLY), 0, 0, 1), EBADF);
  CHECK_FAILS(fallocate(Pipe().writer, 0, 0, 1), ESPIPE);
  CHECK_FAILS(fallocate(open("/dev/null", O_WRONLY), 0, 0, 1), ENODEV);
}

BEHAVIOUR(files, flags_for_one_transfer) {
  const int file = create_file("a", "one");
  char text[] = "two";
  const iovec part{text, 3};
  CHECK(pwritev2(file, &part, 1, 0, RWF_APPEND | RWF_DSYNC) == 3 && file_holds("a", "onetwo") &&
        lseek(file, 0, SEEK_CUR) == 0);
  CHECK(preadv2(file, &part, 1, -1, RWF_HIPRI) == 3 && strcmp(text, "one") == 0 &&
        lseek(file, 0, SEEK_CUR) == 3);
  CHECK_FAILS(preadv2(file, &part, 1, 0, unknown_flag), EOPNOTSUPP);
  CHECK_FAILS(preadv2(file, &part, 1, -2, 0), EINVAL);
  CHECK_FAILS(pread(file, text, 3, LLONG_MAX - 1), EINVAL);
  CHECK_FAILS(syscall(SYS_pread64, file, text, SSIZE_MAX, 100), EFAULT);
  const int appending = open("a", O_WRONLY | O_APPEND);
  CHECK(write(appending, "", 0) == 0 && lseek(appending, 0, SEEK_CUR) == 0);
}

BEHAVIOUR(files, refused_copies) {
  const int file = create_file("a", "0123456789");
  const int folder = open(".", O_RDONLY);
  const Pipe pipe;
  off_t from = 0;
  off_t to = 4;
  CHECK_FAILS(copy_file_range(file, &from, file, &to, 5, 0), EINVAL);
  CHECK(copy_file_range(file, &from, file, &to, 4, 0) == 4 && file_holds("a", "0123012389"));
  CHECK_FAILS(copy_file_range(folder, nullptr, file, nullptr, 1, 0), EISDIR);
  CHECK_FAILS(copy_file_range(file, nullptr, pipe.writer, nullptr, 1, 0), EINVAL);
  CHECK_FAILS(copy_file_range(closed, nullptr, file, nullptr, 1, 1), EBADF);
  from = -1;
  CHECK_FAILS(sendfile(pipe.writer, file, &from, 1), EINVAL);
  from = 0;
  CHECK_FAILS(sendfile(file, pipe.reader, &from, 1), ESPIPE);
  CHECK_FAILS(sendfile(open("a", O_WRONLY | O_APPEND), file, nullptr, 1), EINVAL);
  CHECK_FAILS(sendfile(pipe.writer, open("a", O_WRONLY), nullptr, 1), EBADF);
}

BEHAVIOUR(files, sending_fills_a_pipe_and_returns) {
  const Pipe pipe;
  CHECK(sendfile(pipe.writer, create_patterned_file("a", mebibyte), nullptr, mebibyte) ==
        fcntl(pipe.writer, F_GETPIPE_SZ));
}

BEHAVIOUR(files, refused_syncs) {
  const int file = create_file("a", "text");
  const Pipe pipe;
  CHECK(syncfs(pipe.reader) == 0 && readahead(file, 0, 4) == 0 &&
        posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM) == 0);
  CHECK(sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) == 0);
  CHECK_FAILS(fsync(open("/dev/null", O_WRONLY)), EINVAL);
  CHECK_FAILS(sync_file_range(file, 0, 0, 8), EINVAL);
  CHECK_FAILS(sync_file_range(file, -1, 0, 0), EINVAL);
  CHECK_FAILS(sync_file_range(pipe.writer, 0, 0, 0), ESPIPE);
  CHECK_FAILS(readahead(open("a", O_WRONLY), 0, 4), EBADF);
  CHECK_FAILS(readahead(pipe.reader, 0, 4), EINVAL);
  CHECK(posix_fadvise(file, 0, 0, 99) == EINVAL && posix_fadvise(file, 0, -1, POSIX_FADV_NORMAL) == EINVAL);
  CHECK(posix_fadvise(pipe.reader, 0, 0, POSIX_FADV_NORMAL) == ESPIPE);
}

BEHAVIOUR(files, extended_attributes) {
  const int file = create_file("a");
  if (setxattr("a", "user.one", "first", 5, XATTR_CREATE) == -1 && errno == EOPNOTSUPP)
    return skip("the file system has no extended attributes");
  char text[256] = {};
  CHECK(symlink("a", "link") == 0 && fsetxattr(file, "user.two", "", 0, 0) == 0);
  CHECK(getxattr("link", "user.one", nullptr, 0) == 5 && fgetxattr(file, "user.one", text, 5) == 5 &&
        strcmp(text, "first") == 0);
  CHECK_FAILS(getxattr("a", "user.one", text, 4), ERANGE);
  CHECK_FAILS(getxattr("a", "", text, 4), ERANGE);
  CHECK_FAILS(setxattr("a", "user.one", "x", 1, XATTR_CREATE), EEXIST);
  CHECK_FAILS(setxattr("a", "user.three", "x", 1, XATTR_REPLACE), ENODATA);
  CHECK_FAILS(setxattr("a", "user.three", "x", 1, unknown_flag), EINVAL);
  CHECK_FAILS(setxattr("a", "unknown.name", "x", 1, 0), EOPNOTSUPP);
  CHECK_FAILS(lsetxattr("link", "user.one", "x", 1, 0), EPERM);
  CHECK(setxattr("a", "user.two", "x", 1, XATTR_REPLACE) == 0 && removexattr("a", "user.one") == 0);
  CHECK_FAILS(fremovexattr(file, "user.one"), ENODATA);
  const ssize_t bytes = listxattr("a", text, sizeof(text));
  CHECK(bytes > 0 && memmem(text, bytes, "user.two", 9) != nullptr &&
        memmem(text, bytes, "user.one", 9) == nullptr);
}

}  // namespace
}  // namespace conformance
