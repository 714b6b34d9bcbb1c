// Pipes, with and without names. A pipe holds kernel memory only for the bytes that are in it.
#pragma once

#include "unikernel/files/inode.h"

namespace farseal::kernel {

class Fifo final : public Inode {
 public:
  static constexpr size_t usual_capacity = 64 * kib;
  static constexpr size_t largest_unprivileged_capacity = 1 * mib;

  // Some of its bytes, in a row.
  struct Piece : OnHeap {
    // Null if the kernel's RAM is short.
    static Piece* create(size_t capacity);
    std::span<u8> held() const { return storage.bytes().subspan(start, end - start); }
    size_t pages() const { return round_up(end, page_bytes) / page_bytes - start / page_bytes; }

    Buffer storage;
    size_t start = 0;
    size_t end = 0;
    bool is_packet = false;  // written with O_DIRECT: one read takes it, and nothing after it
    Link<Piece> link;
  };

  Fifo(u32 permissions, bool has_name) : Inode(S_IFIFO | permissions), has_name_(has_name) {}

  // Never waits for the other end.
  Ref<File> open(int flags) override;
  i64 try_open(int flags, Ref<File>& opened) override;
  bool has_name() const { return has_name_; }

  size_t capacity() const { return most_pages_ * page_bytes; }
  // Returns the new capacity or -errno.
  i64 set_capacity(u32 bytes);

  // The rest is for splice(). One who takes bytes holds `reading`, and one who adds them holds `writing`.
  // Both return 0 if there is something to do or, for a reader, never will be; and otherwise -errno.
  i64 check_readable() const { return held_bytes_ == 0 && writers_ > 0 ? -EAGAIN : 0; }
  i64 check_writable() const { return readers_ == 0 ? -EPIPE : room() == 0 ? -EAGAIN : 0; }
  size_t held_bytes() const { return held_bytes_; }
  size_t room() const { return (most_pages_ - std::min(most_pages_, held_pages_)) * page_bytes; }
  void peek(std::span<u8> first_bytes) const;
  void drop(size_t bytes);
  // Takes over the piece, which is not empty.
  void append(Piece& piece);

  Turnstile reading;
  Turnstile writing;

 private:
  class End;

  i64 read(Transfer& transfer);
  i64 write(Transfer& transfer, bool as_packets);
  i64 extend_last_piece(Transfer& transfer);
  void tell_ends(u32 events);

  const bool has_name_;
  List<Piece> pieces_;
  size_t held_bytes_ = 0;
  size_t held_pages_ = 0;
  size_t most_pages_ = usual_capacity / page_bytes;
  Watchers ends_;
  WaitQueue openers_;
  u32 readers_ = 0;
  u32 writers_ = 0;
  u64 readers_ever_ = 0;
  u64 writers_ever_ = 0;
};

// Null unless the file is an end of one.
inline Fifo* fifo_of(const File& file) {
  return file.kind == File::Kind::pipe ? static_cast<Fifo*>(file.inode()) : nullptr;
}

// pipe2().
i64 open_pipe(u64 address, int flags);

}  // namespace farseal::kernel
