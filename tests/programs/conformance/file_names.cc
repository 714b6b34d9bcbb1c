// The other half of the files group: paths, folders and metadata.
#include <dirent.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

struct stat status_of(const char* path) {
  struct stat status {};
  CHECK(lstat(path, &status) == 0);
  return status;
}

bool exists(const char* path) { return faccessat(AT_FDCWD, path, F_OK, 0) == 0; }

void make_folders(std::initializer_list<const char*> paths) {
  for (const char* path : paths) CHECK(mkdir(path, 0777) == 0);
}

BEHAVIOUR(files, status) {
  const int file = create_file("a", "12345");
  create_file("b");
  const struct stat by_path = status_of("a");
  CHECK(by_path.st_mode == (S_IFREG | 0600) && by_path.st_size == 5 && by_path.st_nlink == 1);
  CHECK(by_path.st_uid == geteuid() && by_path.st_blksize > 0 && by_path.st_ino != status_of("b").st_ino);
  struct stat other {};
  CHECK(fstat(file, &other) == 0 && other.st_ino == by_path.st_ino && other.st_dev == by_path.st_dev);
  struct statx extended {};
  CHECK(statx(AT_FDCWD, "a", 0, STATX_BASIC_STATS, &extended) == 0 && (extended.stx_mask & STATX_SIZE) != 0);
  CHECK(extended.stx_size == 5 && extended.stx_ino == by_path.st_ino && extended.stx_mode == by_path.st_mode);
  CHECK(statx(file, "", AT_EMPTY_PATH, STATX_MTIME, &extended) == 0);
  CHECK(extended.stx_mtime.tv_sec == by_path.st_mtime && S_ISDIR(status_of(".").st_mode));
  CHECK(fstat(Pipe().reader, &other) == 0 && S_ISFIFO(other.st_mode));
  struct statfs system {};
  CHECK(statfs(".", &system) == 0 && system.f_bsize > 0 && system.f_bfree <= system.f_blocks);
  CHECK(fstatfs(file, &system) == 0 && system.f_namelen == NAME_MAX);
  CHECK_FAILS(statfs("missing", &system), ENOENT);
}

BEHAVIOUR(files, relative_to_a_descriptor) {
  make_folders({"d"});
  const int folder = open("d", O_PATH | O_DIRECTORY);
  CHECK(rename("d", "moved") == 0 && mkdirat(folder, "inner", 0700) == 0);
  const int file = openat(folder, "inner/../a", O_WRONLY | O_CREAT, 0600);
  put(file, "text");
  CHECK(linkat(folder, "a", AT_FDCWD, "b", 0) == 0 && renameat(AT_FDCWD, "b", folder, "c") == 0);
  CHECK(symlinkat("c", folder, "link") == 0 && file_holds("moved/link", "text"));
  char target[4];
  struct stat status {};
  CHECK(readlinkat(folder, "link", target, 4) == 1 && fchmodat(folder, "link", 0640, 0) == 0);
  CHECK(fstatat(folder, "link", &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode));
  CHECK(fstatat(folder, "link", &status, 0) == 0 && status.st_mode == (S_IFREG | 0640));
  CHECK(faccessat(folder, "a", R_OK | W_OK, 0) == 0 && unlinkat(folder, "a", 0) == 0);
  CHECK(unlinkat(folder, "inner", AT_REMOVEDIR) == 0 && !exists("moved/inner"));
  CHECK_FAILS(openat(file, "a", O_RDONLY), ENOTDIR);
  CHECK_FAILS(openat(200, "a", O_RDONLY), EBADF);
  CHECK(openat(200, "/dev/null", O_RDONLY) >= 0);
}

BEHAVIOUR(files, folders) {
  make_folders({"d", "d/inner/"});
  const int file = create_file("a");
  CHECK_FAILS(mkdir("d", 0777), EEXIST);
  CHECK_FAILS(mkdir("missing/d", 0777), ENOENT);
  CHECK_FAILS(rmdir("d"), ENOTEMPTY);
  CHECK_FAILS(rmdir("a"), ENOTDIR);
  CHECK_FAILS(rmdir("d/inner/."), EINVAL);
  CHECK_FAILS(unlink("d"), EISDIR);
  CHECK_FAILS(open("d", O_WRONLY), EISDIR);
  const int inner = open("d//./inner", O_RDONLY);
  char buffer[256];
  CHECK_FAILS(read(inner, buffer, 1), EISDIR);
  CHECK_FAILS(getdents64(file, buffer, sizeof(buffer)), ENOTDIR);
  CHECK(rmdir("d/inner") == 0 && rmdir("d/") == 0);
  CHECK_FAILS(openat(inner, "a", O_RDWR | O_CREAT, 0600), ENOENT);
}

BEHAVIOUR(files, bad_paths) {
  create_file("a");
  CHECK_FAILS(open("", O_RDONLY), ENOENT);
  CHECK_FAILS(open("a/", O_RDONLY), ENOTDIR);
  CHECK_FAILS(open("a/../a", O_RDONLY), ENOTDIR);
  CHECK_FAILS(open("missing/../a", O_RDONLY), ENOENT);
  CHECK(symlink("ping", "pong") == 0 && symlink("pong", "ping") == 0);
  CHECK_FAILS(open("ping", O_RDONLY), ELOOP);
  char name[PATH_MAX + 1] = {};
  memset(name, 'n', NAME_MAX);
  create_file(name);
  name[NAME_MAX] = 'n';
  CHECK_FAILS(mkdir(name, 0777), ENAMETOOLONG);
  memset(name, '/', PATH_MAX);
  CHECK_FAILS(open(name, O_RDONLY), ENAMETOOLONG);
  CHECK(status_of("/..").st_ino == status_of("/").st_ino);
}

BEHAVIOUR(files, renaming) {
  create_file("a", "first");
  const int replaced = create_file("b", "second");
  CHECK_FAILS(renameat2(AT_FDCWD, "a", AT_FDCWD, "b", RENAME_NOREPLACE), EEXIST);
  CHECK(rename("a", "b") == 0 && !exists("a") && file_holds("b", "first") && reads(replaced, "second"));
  CHECK(link("b", "twin") == 0 && rename("b", "twin") == 0 && rename("b", "b") == 0 && exists("b"));
  make_folders({"d", "d/inner", "empty", "full", "full/inner"});
  CHECK_FAILS(rename("missing", "c"), ENOENT);
  CHECK_FAILS(rename("b", "empty"), EISDIR);
  CHECK_FAILS(rename("d", "b"), ENOTDIR);
  CHECK_FAILS(rename("d", "d/inner/d"), EINVAL);
  CHECK(rename("d", "full") == -1 && (errno == ENOTEMPTY || errno == EEXIST));
  CHECK(rename("d", "empty") == 0 && rename("empty/inner", "full/moved") == 0);
  CHECK(status_of("full/moved/..").st_ino == status_of("full").st_ino);
}

BEHAVIOUR(files, hard_links) {
  const int file = create_file("a");
  make_folders({"d"});
  CHECK(link("a", "d/b") == 0 && status_of("a").st_nlink == 2);
  CHECK(status_of("a").st_ino == status_of("d/b").st_ino);
  CHECK_FAILS(link("a", "d/b"), EEXIST);
  CHECK_FAILS(link("d", "e"), EPERM);
  put(file, "text");
  CHECK(close(file) == 0 && unlink("a") == 0 && status_of("d/b").st_nlink == 1 && file_holds("d/b", "text"));
}

BEHAVIOUR(files, symbolic_links) {
  make_folders({"d", "d/inner"});
  create_file("d/a", "text");
  CHECK(symlink("../a", "d/inner/up") == 0 && symlink("d/inner", "short") == 0);
  CHECK(file_holds("short/up", "text") && file_holds("short/../a", "text"));
  char target[16] = "xxxxxxxxx";
  CHECK(readlink("short", target, 3) == 3 && strcmp(target, "d/ixxxxxx") == 0);
  CHECK(readlink("short", target, sizeof(target)) == 7 && strcmp(target, "d/innerxx") == 0);
  CHECK(status_of("short").st_size == 7 && S_ISDIR(status_of("short/").st_mode));
  CHECK_FAILS(readlink("d/a", target, sizeof(target)), EINVAL);
  CHECK_FAILS(rmdir("short"), ENOTDIR);
  CHECK(unlink("short") == 0 && exists("d/inner") && symlink("new", "dangling") == 0);
  CHECK_FAILS(open("dangling", O_RDWR | O_CREAT | O_EXCL, 0600), EEXIST);
  CHECK(open("dangling", O_RDWR | O_CREAT, 0600) >= 0 && exists("new"));
}

BEHAVIOUR(files, listing_while_unlinking) {
  constexpr int count = 500;
  for (int index = 0; index < count; ++index) {
    char name[64];
    snprintf(name, sizeof(name), "%0*d", index % 40, index);
    CHECK(close(create_file(name)) == 0);
  }
  const int folder = open(".", O_RDONLY | O_DIRECTORY);
  alignas(dirent64) char buffer[512];
  CHECK_FAILS(getdents64(folder, buffer, 8), EINVAL);
  int sightings[count] = {};
  while (const ssize_t bytes = getdents64(folder, buffer, sizeof(buffer))) {
    CHECK(bytes > 0);
    for (ssize_t offset = 0; offset < bytes;) {
      const auto* entry = reinterpret_cast<dirent64*>(buffer + offset);
      offset += entry->d_reclen;
      if (entry->d_name[0] == '.') continue;
      const int index = atoi(entry->d_name);
      CHECK(index < count && (entry->d_type == DT_REG || entry->d_type == DT_UNKNOWN));
      ++sightings[index];
      if (index % 3 != 0) CHECK(unlink(entry->d_name) == 0);
    }
  }
  for (const int seen : sightings) CHECK(seen == 1);
}

int entries_left(DIR* folder) {
  int count = 0;
  while (readdir(folder) != nullptr) ++count;
  return count;
}

BEHAVIOUR(files, rewinding_a_listing) {
  DIR* folder = opendir(".");
  CHECK(folder != nullptr && entries_left(folder) == 2);
  make_folders({"a", "b", "c"});
  rewinddir(folder);
  CHECK(readdir(folder) != nullptr && readdir(folder) != nullptr && readdir(folder) != nullptr);
  const long position = telldir(folder);
  CHECK(entries_left(folder) == 2);
  seekdir(folder, position);
  CHECK(entries_left(folder) == 2);
  closedir(folder);
}

BEHAVIOUR(files, working_folder) {
  char top[PATH_MAX];
  char path[PATH_MAX];
  const int top_folder = open(".", O_RDONLY);
  CHECK(getcwd(top, sizeof(top)) == top && getcwd(path, 2) == nullptr && errno == ERANGE);
  make_folders({"d", "d/inner"});
  CHECK(symlink("d/inner", "link") == 0 && chdir("link") == 0);
  CHECK(renameat(top_folder, "d", top_folder, "moved") == 0 && getcwd(path, sizeof(path)) == path);
  CHECK(strncmp(path, top, strlen(top)) == 0 && strcmp(path + strlen(top), "/moved/inner") == 0);
  CHECK(rmdir("../inner") == 0 && getcwd(path, sizeof(path)) == nullptr && errno == ENOENT);
  CHECK(fchdir(top_folder) == 0 && exists("moved"));
  CHECK_FAILS(fchdir(create_file("a")), ENOTDIR);
  CHECK_FAILS(chdir("a"), ENOTDIR);
}

BEHAVIOUR(files, modes) {
  CHECK(umask(027) == 022);
  const int file = open("a", O_RDWR | O_CREAT, 0666);
  make_folders({"d"});
  CHECK(status_of("a").st_mode == (S_IFREG | 0640) && (status_of("d").st_mode & 0777) == 0750);
  CHECK_FAILS(access("a", X_OK), EACCES);  // even for root
  CHECK(chmod("a", 0777) == 0 && status_of("a").st_mode == (S_IFREG | 0777));
  CHECK(fchmod(file, 0400) == 0 && status_of("a").st_mode == (S_IFREG | 0400));
  put(file, "still open for writing");
}

BEHAVIOUR(files, times) {
  const int file = create_file("a");
  const timespec long_ago[] = {{1'000'000, 0}, {2'000'000, 0}};
  const timespec only_modified[] = {{0, UTIME_OMIT}, {0, UTIME_NOW}};
  const timespec invalid[] = {{0, 1'000'000'000}, {0, 0}};
  const time_t recently = time(nullptr) - 60;
  CHECK(utimensat(AT_FDCWD, "a", long_ago, 0) == 0 && status_of("a").st_mtime == 2'000'000);
  CHECK(futimens(file, only_modified) == 0);
  CHECK(status_of("a").st_atime == 1'000'000 && status_of("a").st_mtime > recently);
  CHECK_FAILS(futimens(file, invalid), EINVAL);
  CHECK(futimens(file, long_ago) == 0 && reads(file, "") && status_of("a").st_mtime == 2'000'000);
  put(file, "text");
  CHECK(status_of("a").st_mtime > recently && status_of("a").st_ctime > recently);
  CHECK(futimens(file, long_ago) == 0 && ftruncate(file, 1) == 0 && status_of("a").st_mtime > recently);
  CHECK(utimensat(AT_FDCWD, ".", long_ago, 0) == 0 && unlink("a") == 0 && status_of(".").st_mtime > recently);
}

}  // namespace
}  // namespace conformance
