// RoCE on one Ethernet port: it gives each packet to its connection, and keeps their timers.
//
// Nothing here allocates, waits or locks. One thread at a time may use a device and its connections.
#pragma once

#include "fabric/roce/connection.h"

namespace farseal::roce {

class Device {
 public:
  // `random` chooses the first connection's number, so that a peer does not take it for one of an earlier
  // boot.
  Device(Port& port, u64 random) : sender_(port), last_number_(static_cast<u32>(random)) {}

  // For any frame at all. Call advance() once those that have arrived are in.
  void receive(std::span<const u8> frame, u64 now_ns);
  // Sends what is due, and returns due_ns().
  u64 advance(u64 now_ns);
  u64 due_ns() const { return due_ns_; }

 private:
  friend class Connection;

  // The request to disconnect, which outlives its connection until it is answered.
  struct Farewell {
    Station peer;
    cm::Message message;
    u64 due_ns = never;
    u32 tries_left = 0;
  };

  u32 unused_number();
  void add(Connection& connection);
  void remove(Connection& connection);
  Connection* find(u32 queue_pair);
  void attend_by(u64 time_ns) { due_ns_ = std::min(due_ns_, time_ns); }
  void receive(const Station& from, const cm::Message& message);
  void bid_farewell(const Station& peer, const cm::Message& message);
  u64 advance(Farewell& farewell, u64 now_ns);

  Sender sender_;
  u32 last_number_;
  Connection* connections_ = nullptr;
  Connection* last_found_ = nullptr;
  u64 due_ns_ = never;

  // If more end at once, the oldest is forgotten. A node also closes a connection when it is replaced, or its
  // session ends.
  std::array<Farewell, 16> farewells_{};
  u64 farewells_begun_ = 0;
  u64 farewells_due_ns_ = never;
};

}  // namespace farseal::roce
