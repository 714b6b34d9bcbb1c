#include "unikernel/files/transfer.h"

#include <algorithm>

#include "unikernel/hosted/fibers.h"
#include "unikernel/memory/program_memory.h"

namespace farseal::kernel {
namespace {

constexpr size_t largest_transfer = 0x7fff'f000;  // as on Linux

}  // namespace

Transfer::Transfer(u64 address, u64 bytes)
    : only_piece_{reinterpret_cast<void*>(address), bytes},
      pieces_(&only_piece_, 1),
      total_(std::min(bytes, largest_transfer)) {}

Transfer::Transfer(std::span<const iovec> pieces) : pieces_(pieces) {
  for (const iovec& piece : pieces) total_ += std::min(piece.iov_len, largest_transfer - total_);
}

Transfer::Transfer(std::span<u8> bytes) : Transfer(reinterpret_cast<u64>(bytes.data()), bytes.size()) {
  is_kernels_ = true;
}

// Calls copy(address, offset, bytes) for each piece.
template <typename Copy>
bool Transfer::advance(size_t bytes, Copy copy) {
  for (size_t moved = 0; moved < bytes;) {
    while (done_ - piece_start_ >= pieces_[piece_].iov_len) piece_start_ += pieces_[piece_++].iov_len;
    const size_t within = done_ - piece_start_;
    const size_t count = std::min(bytes - moved, pieces_[piece_].iov_len - within);
    if (!copy(static_cast<u8*>(pieces_[piece_].iov_base) + within, moved, count)) {
      undo(moved);
      return false;
    }
    run_fibers_now_and_then();
    moved += count;
    done_ += count;
  }
  return true;
}

bool Transfer::give(std::span<const u8> bytes) {
  return advance(bytes.size(), [&](u8* place, size_t from, size_t count) {
    if (is_kernels_) __builtin_memcpy(place, &bytes[from], count);
    return is_kernels_ || copy_to_program(reinterpret_cast<u64>(place), &bytes[from], count);
  });
}

bool Transfer::take(std::span<u8> bytes) {
  return advance(bytes.size(), [&](u8* place, size_t to, size_t count) {
    if (is_kernels_) __builtin_memcpy(&bytes[to], place, count);
    return is_kernels_ || copy_from_program(&bytes[to], reinterpret_cast<u64>(place), count);
  });
}

void Transfer::skip(size_t bytes) { done_ += bytes; }

void Transfer::undo(size_t bytes) {
  done_ -= bytes;
  while (piece_start_ > done_) piece_start_ -= pieces_[--piece_].iov_len;
}

bool Transfer::give_datagram(std::span<const u8> bytes) {
  datagram_bytes += bytes.size();
  return give(bytes.first(std::min(bytes.size(), left())));
}

}  // namespace farseal::kernel
