// Sends a workload file's requests over UDP. The protocol may have no ids, so a request has a socket to
// itself until its reply comes, and the source port says which request a reply is for.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <list>
#include <vector>

#include "base/posix/socket.h"
#include "loadgen/native/load_loop.h"
#include "loadgen/native/network_port.h"
#include "loadgen/native/own/reply_log.h"

namespace farseal::loadgen {

// It outlasts a run, as do the replies that are still due. Any call throws if the server has gone.
class SocketPool {
 public:
  // farseal_loadgen/own/udp.py has the same layout.
  struct Settings {
    u64 most_sockets;
    // When every socket is taken, the oldest request gives its own up if it is this old, and a later one has
    // been answered.
    u64 hold_ns;
  };
  struct Answer {
    apps::Header request;  // its id is 0 if the datagram answers none
    u64 arrived_ns;
  };

  // Its sockets go to the peer of `connected`, which stays the caller's.
  SocketPool(int connected, const Settings& settings, ReplyLog& log);

  // Returns the time of sending, or nothing if no socket is free.
  std::optional<u64> send(const apps::Request& request);
  void collect();
  std::optional<Answer> next_answer();

  // The share of the sockets that no new request may have yet.
  double held_share();
  int descriptor() const { return events_.get(); }

 private:
  struct Socket {
    posix::Descriptor descriptor;
    apps::Header request{};  // its id is 0 while the socket is idle
    u64 sent_ns = 0;
    std::list<Socket>::iterator place;
  };

  bool add_socket();
  bool can_give_up(const Socket& socket) const;
  void release(Socket& socket);

  Settings settings_;
  ReplyLog& log_;
  const posix::SocketAddress peer_;
  u64 highest_descriptor_ = 0;
  posix::Descriptor events_;
  // Both are oldest first.
  std::list<Socket> idle_;
  std::list<Socket> waiting_;
  u64 newest_answered_id_ = 0;

  std::array<epoll_event, 16> ready_{};
  std::span<const epoll_event> unread_;
  std::vector<u8> buffer_;
};

// A SocketPool as the load loop's port, for one run. Every reply passes as right, until Python has judged it.
class SocketPoolPort final : public NetworkPort {
 public:
  SocketPoolPort(SocketPool& pool, LoadLoop& loop) : pool_(pool), loop_(loop) {}

  void collect() override;
  void flush() override;
  bool has_unsent() const override { return false; }
  u64 refusals() const override { return 0; }
  int descriptor() const override { return pool_.descriptor(); }

  u64 now_ns() override { return now_ns_; }
  std::optional<u64> send(std::span<const u8> packet, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

 private:
  SocketPool& pool_;
  LoadLoop& loop_;
  u64 now_ns_ = 0;
  std::vector<std::pair<u64, u64>> unstamped_;  // ids, and when they were sent
};

}  // namespace farseal::loadgen
