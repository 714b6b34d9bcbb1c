// Descriptors for the standard streams and three devices. There is no file system: every other path is
// absent.
#include <asm/ioctls.h>
#include <asm/termbits.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <csignal>
#include <string_view>

#include "unikernel/process/streams.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

enum class Kind : u8 { closed, input, output, errors, null, zero, random };

struct File {
  Kind kind = Kind::closed;
  int access = O_RDONLY;
  bool close_on_exec = false;

  bool is_stream() const { return kind >= Kind::input && kind <= Kind::errors; }
  size_t stream() const { return static_cast<size_t>(kind) - static_cast<size_t>(Kind::input); }
  bool is_terminal() const { return is_stream() && stream_is_terminal(stream()); }
};

constinit std::array<File, max_descriptors> files{
    {{Kind::input, O_RDONLY}, {Kind::output, O_WRONLY}, {Kind::errors, O_WRONLY}}};

File* find_file(int descriptor) {
  const bool open =
      static_cast<unsigned>(descriptor) < files.size() && files[descriptor].kind != Kind::closed;
  return open ? &files[descriptor] : nullptr;
}

i64 add_file(const File& file, int lowest) {
  if (static_cast<unsigned>(lowest) >= files.size()) return -EINVAL;
  auto* place =
      std::find_if(&files[lowest], files.end(), [](const File& other) { return other.kind == Kind::closed; });
  if (place == files.end()) return -EMFILE;
  *place = file;
  return place - files.begin();
}

// Returns 0 or -errno.
i64 look_up_path(u64 address, Kind& kind) {
  struct Device {
    std::string_view path;
    Kind kind;
  };
  constexpr std::array devices{Device{"/dev/null", Kind::null}, Device{"/dev/zero", Kind::zero},
                               Device{"/dev/random", Kind::random}, Device{"/dev/urandom", Kind::random}};
  std::array<char, 16> path{};
  for (size_t length = 0; length < path.size(); ++length) {
    if (!copy_from_program(&path[length], address + length, 1)) return -EFAULT;
    if (path[length] != '\0') continue;
    for (const Device& device : devices) {
      if (device.path != std::string_view(path.data(), length)) continue;
      kind = device.kind;
      return 0;
    }
    break;
  }
  return -ENOENT;
}

i64 open_path(u64 path, int flags) {
  File file{.access = flags & O_ACCMODE, .close_on_exec = (flags & O_CLOEXEC) != 0};
  const i64 error = look_up_path(path, file.kind);
  if (error != 0) return error == -ENOENT && (flags & O_CREAT) != 0 ? -EROFS : error;
  return (flags & O_DIRECTORY) != 0 ? -ENOTDIR : add_file(file, 0);
}

i64 read_zeros(u64 buffer, u64 bytes) {
  static constexpr std::array<u8, page_bytes> zeros{};
  for (u64 done = 0; done < bytes; done += zeros.size()) {
    if (!copy_to_program(buffer + done, zeros.data(), std::min<u64>(zeros.size(), bytes - done)))
      return -EFAULT;
  }
  return static_cast<i64>(bytes);
}

i64 read_file(File file, u64 buffer, u64 bytes) {
  if (file.access == O_WRONLY) return -EBADF;
  if (bytes == 0 || file.kind == Kind::null) return 0;
  if (file.is_stream()) return transfer_stream(file.stream(), buffer, bytes);
  return file.kind == Kind::zero ? read_zeros(buffer, bytes) : random_to_program(buffer, bytes);
}

i64 write_file(File file, u64 buffer, u64 bytes) {
  if (file.access == O_RDONLY) return -EBADF;
  if (!file.is_stream()) return static_cast<i64>(bytes);
  u64 done = 0;
  while (done < bytes) {
    const i64 written = transfer_stream(file.stream(), buffer + done, bytes - done);
    if (written == -EPIPE) raise_signal(SIGPIPE);
    if (written <= 0) return done > 0 ? static_cast<i64>(done) : written;
    done += written;
  }
  return static_cast<i64>(done);
}

i64 transfer_pieces(File file, u64 pieces, int count, bool writing) {
  if (count < 0 || count > 1024) return -EINVAL;
  i64 total = 0;
  for (int index = 0; index < count; ++index) {
    const std::optional<iovec> piece = read_program<iovec>(pieces + index * sizeof(iovec));
    if (!piece) return -EFAULT;
    const i64 moved =
        (writing ? write_file : read_file)(file, reinterpret_cast<u64>(piece->iov_base), piece->iov_len);
    if (moved < 0) return total > 0 ? total : moved;
    total += moved;
    // A second read of a stream could block with data already in hand.
    if (static_cast<size_t>(moved) < piece->iov_len || (!writing && file.is_stream() && moved > 0)) break;
  }
  return total;
}

i64 describe(File file, u64 address) {
  struct stat status {};
  status.st_ino = static_cast<u64>(file.kind);
  status.st_nlink = 1;
  status.st_mode = (file.is_stream() && !file.is_terminal() ? S_IFIFO : S_IFCHR) | 0666;
  // C libraries size their buffers by this, and each block costs a trip to the launcher.
  status.st_blksize = 64 * kib;
  return reply_with(address, status);
}

i64 describe_path(u64 path, u64 address) {
  File file;
  const i64 error = look_up_path(path, file.kind);
  return error != 0 ? error : describe(file, address);
}

i64 check_path(u64 path, i64 if_found) {
  Kind kind = Kind::closed;
  const i64 error = look_up_path(path, kind);
  return error != 0 ? error : if_found;
}

i64 duplicate_to(File file, int descriptor, bool close_on_exec) {
  if (static_cast<unsigned>(descriptor) >= files.size()) return -EBADF;
  files[descriptor] = {file.kind, file.access, close_on_exec};
  return descriptor;
}

i64 control(File& file, int command, int argument) {
  switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      return add_file({file.kind, file.access, command == F_DUPFD_CLOEXEC}, argument);
    case F_GETFD:
      return file.close_on_exec ? FD_CLOEXEC : 0;
    case F_SETFD:
      file.close_on_exec = (argument & FD_CLOEXEC) != 0;
      return 0;
    case F_GETFL:
      return file.access;
    default:
      return -EINVAL;
  }
}

// Enough for isatty(): an ordinary line-buffered terminal, whose settings cannot be changed.
i64 terminal_control(File file, u32 request, u64 address) {
  if (!file.is_terminal() || request != TCGETS) return -ENOTTY;
  termios settings{};
  settings.c_iflag = ICRNL;
  settings.c_oflag = OPOST | ONLCR;
  settings.c_cflag = CS8 | CREAD;
  settings.c_lflag = ICANON | ECHO | ISIG;
  return reply_with(address, settings);
}

Outcome path_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_open:
      return open_path(call[0], call.integer(1));
    case __NR_openat:
      return open_path(call[1], call.integer(2));
    case __NR_stat:
    case __NR_lstat:
      return describe_path(call[0], call[1]);
    case __NR_newfstatat:
      if ((call.integer(3) & AT_EMPTY_PATH) != 0 && read_program<char>(call[1]).value_or('\0') == '\0') {
        const File* file = find_file(call.integer(0));
        return file != nullptr ? describe(*file, call[2]) : -EBADF;
      }
      return describe_path(call[1], call[2]);
    case __NR_access:
      return check_path(call[0], 0);
    case __NR_faccessat:
    case __NR_faccessat2:
      return check_path(call[1], 0);
    case __NR_readlink:
      return check_path(call[0], -EINVAL);
    case __NR_readlinkat:
      return check_path(call[1], -EINVAL);
    case __NR_getcwd:
      return call[1] < 2 ? -ERANGE : copy_to_program(call[0], "/", 2) ? 2 : -EFAULT;
    default:
      return std::nullopt;
  }
}

}  // namespace

Outcome file_syscall(const Syscall& call) {
  File* file = find_file(call.integer(0));
  const auto on_file = [&](auto action) -> i64 { return file != nullptr ? action() : -EBADF; };
  switch (call.number) {
    case __NR_read:
      return on_file([&] { return read_file(*file, call[1], call[2]); });
    case __NR_write:
      return on_file([&] { return write_file(*file, call[1], call[2]); });
    case __NR_readv:
    case __NR_writev:
      return on_file(
          [&] { return transfer_pieces(*file, call[1], call.integer(2), call.number == __NR_writev); });
    case __NR_close:
      return on_file([&] {
        *file = {};
        return 0;
      });
    case __NR_fstat:
      return on_file([&] { return describe(*file, call[1]); });
    case __NR_lseek:
      return on_file([&] { return file->is_stream() ? -ESPIPE : 0; });
    case __NR_sendfile:  // its source must be a regular file
      return on_file([] { return -EINVAL; });
    case __NR_ioctl:
      return on_file([&] { return terminal_control(*file, static_cast<u32>(call[1]), call[2]); });
    case __NR_fcntl:
      return on_file([&] { return control(*file, call.integer(1), call.integer(2)); });
    case __NR_dup:
      return on_file([&] { return control(*file, F_DUPFD, 0); });
    case __NR_dup2:
      return on_file([&] { return duplicate_to(*file, call.integer(1), false); });
    case __NR_dup3:
      if (call.integer(0) == call.integer(1)) return -EINVAL;
      return on_file(
          [&] { return duplicate_to(*file, call.integer(1), (call.integer(2) & O_CLOEXEC) != 0); });
    default:
      return path_syscall(call);
  }
}

}  // namespace farseal::kernel
