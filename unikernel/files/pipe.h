// Bytes or datagrams on their way between two files: one direction of a local socket.
#pragma once

#include "unikernel/files/file.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {

class Pipe final : public Counted {
 public:
  static constexpr size_t capacity = 64 * kib;

  explicit Pipe(bool keeps_boundaries) : keeps_boundaries_(keeps_boundaries) {}

  void join(File& reader, File& writer) {
    reader_ = &reader;
    writer_ = &writer;
  }
  void close_reader();
  void close_writer();
  bool has_reader() const { return reader_ != nullptr; }
  bool has_writer() const { return writer_ != nullptr; }

  i64 read(Transfer& transfer);
  i64 write(Transfer& transfer);
  bool is_empty() const { return held() == 0; }
  bool has_room() const;
  // Of a datagram pipe, the next one's.
  size_t unread_bytes() const;

 private:
  size_t held() const { return written_ - read_; }
  template <typename Visit>
  bool for_each_piece(u64 start, size_t bytes, Visit visit) const;

  bool keeps_boundaries_;
  File* reader_ = nullptr;
  File* writer_ = nullptr;
  Turnstile reading_;
  Turnstile writing_;
  Buffer ring_;  // allocated at the first write
  u64 read_ = 0;
  u64 written_ = 0;
};

}  // namespace farseal::kernel
