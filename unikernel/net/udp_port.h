// A bound UDP port's two queues. All of this needs the network's lock.
#pragma once

#include "unikernel/net/ports.h"
#include "unikernel/net/smoltcp.h"
#include "unikernel/net/stack.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {

// Its owner closes it.
class UdpPort {
 public:
  struct Datagram {
    std::span<const u8> bytes;  // they stay put until pop(), even without the lock
    Endpoint sender;
  };

  // False if the kernel's RAM is short.
  bool open(Endpoint local, size_t buffer_bytes);
  void close();
  bool is_open() const { return handle_ != nullptr; }

  // False if there is no room.
  bool send(Endpoint remote, std::span<const u8> bytes);
  std::optional<Datagram> peek();
  void pop();
  size_t received_bytes();

  // Looks after those that cannot send. Returns when to do so again.
  static u64 sweep(u64 now);

  Link<UdpPort> link;  // while it has datagrams to send

 private:
  void keep_time(u64 now);

  Buffer incoming_;
  Buffer outgoing_;
  smoltcp::Handle* handle_ = nullptr;
  Endpoint local_;
  size_t unsent_ = 0;
  u32 first_destination_ = 0;
  u32 stuck_looks_ = 0;
  u64 next_look_ns_ = 0;
};

}  // namespace farseal::kernel
