// Memory that is registered with io_uring, so that the kernel holds its pages and writes to them directly.
#pragma once

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "tests/programs/check.h"

class PinnedBuffer {
 public:
  static bool is_allowed() {
    io_uring_params parameters{};
    const auto ring = static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters));
    return ring >= 0 && close(ring) == 0;
  }

  PinnedBuffer(void* start, size_t bytes) : buffer_{start, bytes} {
    CHECK(ring_ >= 0 && file_ >= 0 && rings_ != MAP_FAILED && request_ != MAP_FAILED);
    CHECK(syscall(SYS_io_uring_register, ring_, IORING_REGISTER_BUFFERS, &buffer_, 1) == 0);
  }
  PinnedBuffer(const PinnedBuffer&) = delete;
  ~PinnedBuffer() {
    CHECK(syscall(SYS_io_uring_register, ring_, IORING_UNREGISTER_BUFFERS, nullptr, 0) == 0);
    munmap(rings_, ring_bytes);
    munmap(request_, ring_bytes);
    close(ring_);
    close(file_);
  }

  // Has the kernel fill the whole buffer with these bytes, by way of a file.
  void receive(const void* bytes) {
    CHECK(pwrite(file_, bytes, buffer_.iov_len, 0) == static_cast<ssize_t>(buffer_.iov_len));
    auto& request = *static_cast<io_uring_sqe*>(request_) = {};
    request.opcode = IORING_OP_READ_FIXED;
    request.fd = file_;
    request.addr = reinterpret_cast<uintptr_t>(buffer_.iov_base);
    request.len = buffer_.iov_len;
    const unsigned number = word(parameters_.sq_off.tail)++;
    for (unsigned unsent = 1; word(parameters_.cq_off.tail) == number;) {
      const long sent = syscall(SYS_io_uring_enter, ring_, unsent, 1, IORING_ENTER_GETEVENTS, nullptr, 0);
      CHECK(sent >= 0 || errno == EINTR);
      if (sent > 0) unsent = 0;
    }
    const auto* answers =
        reinterpret_cast<io_uring_cqe*>(static_cast<char*>(rings_) + parameters_.cq_off.cqes);
    CHECK(answers[number % parameters_.cq_entries].res == static_cast<int>(buffer_.iov_len));
    ++word(parameters_.cq_off.head);
  }

 private:
  static constexpr size_t ring_bytes = 4096;

  void* map(off_t offset) const {
    return mmap(nullptr, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring_, offset);
  }
  std::atomic_ref<unsigned> word(size_t offset) const {
    return std::atomic_ref(*reinterpret_cast<unsigned*>(static_cast<char*>(rings_) + offset));
  }

  iovec buffer_;
  io_uring_params parameters_{};
  int ring_ = static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters_));
  int file_ = memfd_create("soak", 0);
  void* rings_ = map(IORING_OFF_SQ_RING);
  void* request_ = map(IORING_OFF_SQES);
};
