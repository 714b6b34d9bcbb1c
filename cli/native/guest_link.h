// The launcher's side of a guest's ivshmem device: the shared block, the doorbells and the standard streams.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "base/posix/flag.h"
#include "cli/native/share_server.h"
#include "launch/backend.h"

namespace farseal::cli {

class GuestLink {
 public:
  // `streams` are the descriptors behind the guest's 0, 1 and 2. Throws on failure.
  GuestLink(launch::Backend& backend, bool emulated, std::array<int, launch::stream_count> streams);
  // The guest must have ended.
  ~GuestLink();

  // QEMU's end, with the whole of the ivshmem server protocol already waiting in it.
  int socket() const { return ends_[1].get(); }
  // Once at most, before the guest starts. Throws on failure.
  void share(launch::Backend& backend, std::vector<Share> shares) {
    share_server_.emplace(backend.block().shares, share_doorbell_, backend.dma_memory(), std::move(shares));
  }
  // The last few KiB that the program has written to its standard error.
  std::string last_errors();
  // Whether the program has left a line unfinished in the file behind its standard error. The caller is to
  // end that line.
  bool take_unfinished_line() { return errors_end_within_line_.exchange(false); }

 private:
  void greet(launch::Backend& backend);
  void serve(launch::Stream& stream, int doorbell, int file, size_t index);
  void keep_errors(std::span<const u8> written);
  void return_idle_frames(launch::Backend& backend);
  bool await(int file, short events);

  std::span<u8> secrets_;
  std::array<posix::Descriptor, 2> ends_;  // ours, and QEMU's
  std::atomic<bool> other_file_ends_within_line_{false};
  std::atomic<bool>& errors_end_within_line_;  // posix::log()'s, if that writes to the same file
  std::array<bool, launch::stream_count> goes_to_errors_{};
  posix::Flag closing_;
  std::mutex errors_lock_;
  std::string last_errors_;
  // One of each for every stream, and then for the idle frames.
  std::array<posix::Flag, launch::stream_count + 1> doorbells_;
  std::array<std::thread, launch::stream_count + 1> threads_;
  posix::Flag share_doorbell_;
  std::optional<ShareServer> share_server_;
};

}  // namespace farseal::cli
