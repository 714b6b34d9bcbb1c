// The control messages of sendmsg() and recvmsg(). All of this needs the kernel lock.
#pragma once

#include "unikernel/net/frames.h"
#include "unikernel/net/socket.h"

namespace farseal::kernel {

// Open files on their way from one descriptor to another. It retains them.
class PassedFiles {
 public:
  PassedFiles() = default;
  PassedFiles(const PassedFiles&) = delete;
  PassedFiles& operator=(const PassedFiles&) = delete;
  ~PassedFiles() {
    for (File* file : all()) file->release();
  }

  std::span<File*> all() const { return pointers_.as<File*>(); }
  bool empty() const { return all().empty(); }
  // False if RAM is short.
  bool add(File& file);
  void swap(PassedFiles& other) { std::swap(pointers_, other.pointers_); }

 private:
  Buffer pointers_;
};

struct Ancillary {
  PassedFiles files;
  std::optional<ucred> credentials;
  bool has_lost_files = false;

  // For a datagram to be sent, in place of the socket's options; for IPv4 and IPv6.
  struct Ip {
    std::optional<IpAddress> source;
    std::optional<int> hop_limit;
    std::optional<int> traffic_class;
  };
  Ip v4;
  Ip v6;
  std::optional<IpHeader> received_header;
};

// The current thread's: the real ids, as sent with a message, or the effective ones.
ucred own_credentials(bool effective);

// Returns 0 or -errno.
i64 read_control(const Socket& socket, const msghdr& message, Ancillary& ancillary);
// Gives the program the files, and sets the message's control length and MSG_CTRUNC.
void write_control(const Socket& socket, const Ancillary& ancillary, bool close_on_exec, msghdr& message);

}  // namespace farseal::kernel
