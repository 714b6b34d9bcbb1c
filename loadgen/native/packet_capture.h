// Writes a connected socket's datagrams as pcap records of raw IP, with nanosecond times.
#pragma once

#include <vector>

#include "fabric/packets/datagram_batch.h"

namespace farseal::loadgen {

class PacketCapture {
 public:
  enum class Direction : u8 { sent, received };

  // `file` already has its pcap header, and stays the caller's. Every call throws if it cannot write.
  PacketCapture(int file, int socket);

  // The IP and UDP headers are rebuilt from the socket's addresses.
  void add(Direction direction, std::span<const u8> payload, u64 realtime_ns);
  void flush();

 private:
  struct End {
    std::vector<u8> host;
    u16 port;
  };

  static End end_of(int socket, int (*get_name)(int, sockaddr*, socklen_t*));
  void append(std::span<const u8> bytes) { buffer_.insert(buffer_.end(), bytes.begin(), bytes.end()); }
  void append_big_endian(std::initializer_list<size_t> halfwords);
  void set_checksum(size_t place, size_t first, u64 sum);

  int file_;
  End local_;
  End remote_;
  std::vector<u8> buffer_;
};

}  // namespace farseal::loadgen
