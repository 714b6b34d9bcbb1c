// Reads and writes on far memory where Linux would not wait for an absent page, and gives EFAULT: in a
// process without the privilege for that, or whose faults arrive as signals. The bytes go through ordinary
// memory, a piece at a time.
#undef _FORTIFY_SOURCE  // which would define these functions in the headers

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "farseal.h"
#include "linux/interpose/next_definition.h"
#include "linux/region_map.h"
#include "linux/spare_memory.h"
#include "linux/watcher.h"

namespace {

using namespace farseal;
using namespace linux_host;

enum class Way : bool { in, out };

constexpr size_t most_bytes_per_call = 0x7ffff000;  // Linux's own limit

u64 address_of(const volatile void* start) { return reinterpret_cast<u64>(start); }

bool needs_copy(u64 start, size_t bytes) {
  bool needs = false;
  for_each_far_range(PageRange::of(start, bytes), [&](const FarRange& far) {
    needs |= far.watcher == nullptr || !far.watcher->serves_system_calls();
  });
  return needs;
}

// The program's buffers, as one run of bytes.
class Buffers {
 public:
  Buffers(const iovec* parts, size_t count)
      : parts_(parts, parts != nullptr && count <= IOV_MAX ? count : 0) {}

  bool need_copy() const {
    return find_far_range(all_pages) && (needs_copy(address_of(parts_.data()), parts_.size_bytes()) ||
                                         std::ranges::any_of(parts_, [](const iovec& part) {
                                           return needs_copy(address_of(part.iov_base), part.iov_len);
                                         }));
  }

  size_t bytes() const {
    size_t total = 0;
    for (const iovec& part : parts_) total += std::min(part.iov_len, most_bytes_per_call);
    return std::min(total, most_bytes_per_call);
  }

  // Copies the next bytes.
  void copy(Way way, u8* piece, size_t bytes) {
    for (size_t count = 0; bytes > 0; bytes -= count, piece += count) {
      u8* place = static_cast<u8*>(parts_.front().iov_base) + offset_;
      count = std::min(bytes, parts_.front().iov_len - offset_);
      if (count > 0) way == Way::in ? std::memcpy(place, piece, count) : std::memcpy(piece, place, count);
      offset_ += count;
      if (offset_ < parts_.front().iov_len) continue;
      parts_ = parts_.subspan(1);
      offset_ = 0;
    }
  }

 private:
  std::span<const iovec> parts_;
  size_t offset_ = 0;
};

// Calls call(piece, done) until the bytes have moved, or it moves less than a whole piece.
template <typename Call>
ssize_t in_pieces(Way way, Buffers& buffers, size_t bytes, size_t piece_bytes, Call call) {
  const SpareMemory memory(piece_bytes);
  size_t done = 0;
  do {
    iovec piece{memory.data(), std::min(bytes - done, memory.size())};
    if (way == Way::out) buffers.copy(way, memory.data(), piece.iov_len);
    const ssize_t moved = call(piece, static_cast<off_t>(done));
    if (moved < 0) return done > 0 ? static_cast<ssize_t>(done) : moved;
    // With MSG_TRUNC a socket counts bytes that it did not store.
    if (way == Way::in) buffers.copy(way, memory.data(), std::min<size_t>(moved, piece.iov_len));
    done += moved;
    if (static_cast<size_t>(moved) != piece.iov_len) break;
  } while (done < bytes);
  return static_cast<ssize_t>(done);
}

// `flags` are a socket's.
template <typename Call>
ssize_t transfer(Way way, int file, Buffers buffers, int flags, Call call) {
  size_t bytes = buffers.bytes();
  // With MSG_ZEROCOPY Linux reads the piece later, so it must not be used again.
  bool must_be_whole = (flags & (MSG_ZEROCOPY | MSG_PEEK)) != 0;
  if (struct stat status{}; bytes > SpareMemory::usual_bytes && fstat(file, &status) == 0) {
    int type = SOCK_STREAM;
    if (socklen_t size = sizeof(type); S_ISSOCK(status.st_mode))
      getsockopt(file, SOL_SOCKET, SO_TYPE, &type, &size);
    must_be_whole |= type != SOCK_STREAM;
    const bool may_block = S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode);
    if (way == Way::in && may_block && !must_be_whole && (flags & MSG_WAITALL) == 0)
      bytes = SpareMemory::usual_bytes;
  }
  return in_pieces(way, buffers, bytes,
                   must_be_whole ? round_up(bytes, page_bytes) | 1 : SpareMemory::usual_bytes, call);
}

// call(piece, done) is the C library's function on one buffer.
template <typename Call>
ssize_t on_buffer(Way way, int file, void* start, size_t bytes, int flags, Call call) {
  const iovec whole{start, bytes};
  return needs_copy(address_of(start), bytes) ? transfer(way, file, Buffers(&whole, 1), flags, call)
                                              : call(whole, 0);
}

// call(parts, count, done) is the C library's function on a vector.
template <typename Call>
ssize_t on_vector(Way way, int file, const iovec* parts, size_t count, int flags, Call call) {
  const Buffers buffers(parts, count);
  if (!buffers.need_copy()) return call(parts, count, 0);
  return transfer(way, file, buffers, flags,
                  [&](const iovec& piece, off_t done) { return call(&piece, 1, done); });
}

// Only the first piece has the message's control data.
msghdr piece_of(msghdr message, const iovec* parts, size_t count, off_t done) {
  message.msg_iov = const_cast<iovec*>(parts);
  message.msg_iovlen = count;
  if (done > 0) message.msg_controllen = 0;
  return message;
}

off_t advanced(off_t offset, off_t done) { return offset < 0 ? offset : offset + done; }

ssize_t read_at(int file, void* start, size_t bytes, off_t offset) {
  return on_buffer(Way::in, file, start, bytes, 0, [&](iovec piece, off_t done) {
    return FARSEAL_NEXT(pread)(file, piece.iov_base, piece.iov_len, advanced(offset, done));
  });
}

ssize_t read_next(int file, void* start, size_t bytes) {
  return on_buffer(Way::in, file, start, bytes, 0, [&](iovec piece, off_t) {
    return FARSEAL_NEXT(read)(file, piece.iov_base, piece.iov_len);
  });
}

ssize_t receive(int file, void* start, size_t bytes, int flags, sockaddr* sender, socklen_t* sender_bytes) {
  return on_buffer(Way::in, file, start, bytes, flags, [&](iovec piece, off_t) {
    return FARSEAL_NEXT(recvfrom)(file, piece.iov_base, piece.iov_len, flags, sender, sender_bytes);
  });
}

ssize_t send_to(int file, const void* start, size_t bytes, int flags, const sockaddr* receiver,
                socklen_t receiver_bytes) {
  return on_buffer(Way::out, file, const_cast<void*>(start), bytes, flags, [&](iovec piece, off_t) {
    return FARSEAL_NEXT(sendto)(file, piece.iov_base, piece.iov_len, flags, receiver, receiver_bytes);
  });
}

// call(start, size, count, stream) is fread() or fwrite(), which give large transfers straight to Linux.
template <typename Call>
size_t on_stream(Way way, const void* start, size_t size, size_t count, FILE* stream, Call call) {
  iovec whole{const_cast<void*>(start), 0};
  if (__builtin_mul_overflow(size, count, &whole.iov_len) || !needs_copy(address_of(start), whole.iov_len))
    return call(whole.iov_base, size, count, stream);
  flockfile(stream);
  const std::unique_ptr<FILE, decltype([](FILE* locked) { funlockfile(locked); })> unlock(stream);
  Buffers buffers(&whole, 1);
  return in_pieces(way, buffers, whole.iov_len, SpareMemory::usual_bytes,
                   [&](iovec piece, off_t) {
                     return static_cast<ssize_t>(call(piece.iov_base, 1, piece.iov_len, stream));
                   }) /
         size;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier,
// readability-identifier-naming): the C library's names
extern "C" {

[[noreturn]] void __chk_fail();

FARSEAL_API ssize_t read(int file, void* start, size_t bytes) { return read_next(file, start, bytes); }
FARSEAL_API ssize_t pread(int file, void* start, size_t bytes, off_t offset) {
  return read_at(file, start, bytes, offset);
}
FARSEAL_API ssize_t recv(int file, void* start, size_t bytes, int flags) {
  return receive(file, start, bytes, flags, nullptr, nullptr);
}
FARSEAL_API ssize_t recvfrom(int file, void* start, size_t bytes, int flags, sockaddr* sender,
                             socklen_t* sender_bytes) {
  return receive(file, start, bytes, flags, sender, sender_bytes);
}

FARSEAL_API ssize_t write(int file, const void* start, size_t bytes) {
  return on_buffer(Way::out, file, const_cast<void*>(start), bytes, 0, [&](iovec piece, off_t) {
    return FARSEAL_NEXT(write)(file, piece.iov_base, piece.iov_len);
  });
}

FARSEAL_API ssize_t pwrite(int file, const void* start, size_t bytes, off_t offset) {
  return on_buffer(Way::out, file, const_cast<void*>(start), bytes, 0, [&](iovec piece, off_t done) {
    return FARSEAL_NEXT(pwrite)(file, piece.iov_base, piece.iov_len, advanced(offset, done));
  });
}

FARSEAL_API ssize_t send(int file, const void* start, size_t bytes, int flags) {
  return send_to(file, start, bytes, flags, nullptr, 0);
}
FARSEAL_API ssize_t sendto(int file, const void* start, size_t bytes, int flags, const sockaddr* receiver,
                           socklen_t receiver_bytes) {
  return send_to(file, start, bytes, flags, receiver, receiver_bytes);
}

FARSEAL_API ssize_t getrandom(void* start, size_t bytes, unsigned flags) {
  return on_buffer(Way::in, -1, start, bytes, 0, [&](iovec piece, off_t) {
    return FARSEAL_NEXT(getrandom)(piece.iov_base, piece.iov_len, flags);
  });
}

#define ON_VECTORS(way, plain, at, at_with_flags)                                                       \
  FARSEAL_API ssize_t plain(int file, const iovec* parts, int count) {                                  \
    return on_vector(way, file, parts, count, 0, [&](const iovec* some, size_t number, off_t) {         \
      return FARSEAL_NEXT(plain)(file, some, static_cast<int>(number));                                 \
    });                                                                                                 \
  }                                                                                                     \
  FARSEAL_API ssize_t at(int file, const iovec* parts, int count, off_t offset) {                       \
    return on_vector(way, file, parts, count, 0, [&](const iovec* some, size_t number, off_t done) {    \
      return FARSEAL_NEXT(at)(file, some, static_cast<int>(number), advanced(offset, done));            \
    });                                                                                                 \
  }                                                                                                     \
  FARSEAL_API ssize_t at_with_flags(int file, const iovec* parts, int count, off_t offset, int flags) { \
    return on_vector(way, file, parts, count, 0, [&](const iovec* some, size_t number, off_t done) {    \
      return FARSEAL_NEXT(at_with_flags)(file, some, static_cast<int>(number), advanced(offset, done),  \
                                         flags);                                                        \
    });                                                                                                 \
  }

ON_VECTORS(Way::in, readv, preadv, preadv2)
ON_VECTORS(Way::out, writev, pwritev, pwritev2)

FARSEAL_API ssize_t sendmsg(int file, const msghdr* message, int flags) {
  if (message == nullptr) return FARSEAL_NEXT(sendmsg)(file, message, flags);
  return on_vector(Way::out, file, message->msg_iov, message->msg_iovlen, flags,
                   [&](const iovec* parts, size_t count, off_t done) {
                     const msghdr own = piece_of(*message, parts, count, done);
                     return FARSEAL_NEXT(sendmsg)(file, &own, flags);
                   });
}

FARSEAL_API ssize_t recvmsg(int file, msghdr* message, int flags) {
  if (message == nullptr) return FARSEAL_NEXT(recvmsg)(file, message, flags);
  return on_vector(Way::in, file, message->msg_iov, message->msg_iovlen, flags,
                   [&](const iovec* parts, size_t count, off_t done) {
                     msghdr own = piece_of(*message, parts, count, done);
                     const ssize_t received = FARSEAL_NEXT(recvmsg)(file, &own, flags);
                     if (received < 0) return received;
                     message->msg_namelen = own.msg_namelen;
                     message->msg_flags = own.msg_flags | (done > 0 ? message->msg_flags : 0);
                     if (done == 0) message->msg_controllen = own.msg_controllen;
                     return received;
                   });
}

#define ON_STREAMS(suffix)                                                                         \
  FARSEAL_API size_t(fread##suffix)(void* start, size_t size, size_t count, FILE* stream) {        \
    return on_stream(Way::in, start, size, count, stream, FARSEAL_NEXT(fread##suffix));            \
  }                                                                                                \
  FARSEAL_API size_t __fread##suffix##_chk(void* start, size_t room, size_t size, size_t count,    \
                                           FILE* stream) {                                         \
    if (size != 0 && count > room / size) __chk_fail();                                            \
    return on_stream(Way::in, start, size, count, stream, FARSEAL_NEXT(fread##suffix));            \
  }                                                                                                \
  FARSEAL_API size_t(fwrite##suffix)(const void* start, size_t size, size_t count, FILE* stream) { \
    return on_stream(Way::out, start, size, count, stream, FARSEAL_NEXT(fwrite##suffix));          \
  }

ON_STREAMS()
ON_STREAMS(_unlocked)

// What _FORTIFY_SOURCE calls when it knows the size of the buffer.
FARSEAL_API ssize_t __read_chk(int file, void* start, size_t bytes, size_t room) {
  if (bytes > room) __chk_fail();
  return read_next(file, start, bytes);
}

FARSEAL_API ssize_t __pread_chk(int file, void* start, size_t bytes, off_t offset, size_t room) {
  if (bytes > room) __chk_fail();
  return read_at(file, start, bytes, offset);
}

FARSEAL_API ssize_t __recv_chk(int file, void* start, size_t bytes, size_t room, int flags) {
  if (bytes > room) __chk_fail();
  return receive(file, start, bytes, flags, nullptr, nullptr);
}

// The names of a program built with 64-bit offsets, which are the same here.
[[gnu::alias("pread")]] FARSEAL_API ssize_t pread64(int, void*, size_t, off_t);
[[gnu::alias("__pread_chk")]] FARSEAL_API ssize_t __pread64_chk(int, void*, size_t, off_t, size_t);
[[gnu::alias("pwrite")]] FARSEAL_API ssize_t pwrite64(int, const void*, size_t, off_t);
[[gnu::alias("preadv")]] FARSEAL_API ssize_t preadv64(int, const iovec*, int, off_t);
[[gnu::alias("pwritev")]] FARSEAL_API ssize_t pwritev64(int, const iovec*, int, off_t);
[[gnu::alias("preadv2")]] FARSEAL_API ssize_t preadv64v2(int, const iovec*, int, off_t, int);
[[gnu::alias("pwritev2")]] FARSEAL_API ssize_t pwritev64v2(int, const iovec*, int, off_t, int);

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier,
// readability-identifier-naming)
