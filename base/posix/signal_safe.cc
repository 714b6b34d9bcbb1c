#include "base/posix/signal_safe.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/posix/raw_syscall.h"

namespace farseal::posix {

i64 send_now(int socket, std::span<const u8> bytes) {
  return raw_syscall(SYS_sendto, socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT, nullptr, 0);
}

i64 receive_now(int socket, std::span<u8> bytes) {
  return raw_syscall(SYS_recvfrom, socket, bytes.data(), bytes.size(), MSG_DONTWAIT, nullptr, nullptr);
}

void raise_event(int event) {
  const u64 one = 1;
  raw_syscall(SYS_write, event, &one, sizeof(one));
}

void yield_core() { raw_syscall(SYS_sched_yield); }

void rest_until_ready(std::span<pollfd> watched, u64 longest_ns) {
  timespec longest{0, static_cast<long>(longest_ns)};
  raw_syscall(SYS_ppoll, watched.data(), watched.size(), &longest, nullptr, 0);
}

void* try_map(size_t bytes) {
  const i64 address =
      raw_syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address >= 0 ? reinterpret_cast<void*>(address) : nullptr;
}

void unmap(void* memory, size_t bytes) { raw_syscall(SYS_munmap, memory, bytes); }

}  // namespace farseal::posix
