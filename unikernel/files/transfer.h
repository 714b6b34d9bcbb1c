// The program's side of a read or a write.
#pragma once

#include <sys/uio.h>

#include <optional>

#include "unikernel/support/heap.h"

namespace farseal::kernel {

struct Ancillary;  // net/ancillary.h

// As the program spells it: a sockaddr of any family. A size of 0 is none.
struct SocketAddress {
  alignas(8) std::array<u8, 112> bytes;
  u32 size = 0;
};

class Transfer {
 public:
  Transfer(u64 address, u64 bytes);
  // The pieces have been checked, and outlive it.
  explicit Transfer(std::span<const iovec> pieces);
  // From or to the kernel's own memory.
  explicit Transfer(std::span<u8> bytes);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  size_t left() const { return total_ - done_; }
  size_t done() const { return done_; }

  // Each moves at most left() bytes, and may wait for pages. After a failure nothing more counts as done.
  [[nodiscard]] bool give(std::span<const u8> bytes);
  [[nodiscard]] bool take(std::span<u8> bytes);
  void skip(size_t bytes);
  // Puts back the last bytes taken.
  void undo(size_t bytes);

  // Gives as much of a datagram as fits.
  [[nodiscard]] bool give_datagram(std::span<const u8> bytes);

  std::optional<u64> offset;  // in place of the file's position
  int flags = 0;              // MSG_
  int file_flags = 0;         // RWF_
  SocketAddress peer;
  Ancillary* ancillary = nullptr;  // a socket call's control messages
  size_t datagram_bytes = 0;       // of one that was received, before it was cut to fit

 private:
  template <typename Copy>
  bool advance(size_t bytes, Copy copy);

  iovec only_piece_{};
  std::span<const iovec> pieces_;
  bool is_kernels_ = false;
  size_t total_ = 0;
  size_t done_ = 0;
  size_t piece_ = 0;
  size_t piece_start_ = 0;  // as a count of bytes done
};

}  // namespace farseal::kernel
