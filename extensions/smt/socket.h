// One socket for all of an endpoint's packets: UDP with segmentation offload, or SMT's own IP protocol.
#pragma once

#include <functional>
#include <string>

#include "base/posix/descriptor.h"
#include "extensions/smt/wire.h"

namespace farseal::smt {

// One of the two IP protocol numbers that RFC 3692 reserves for experiments.
inline constexpr int ip_protocol = 253;

// An address written as smt://HOST:PORT or smt+ip://HOST:PORT. parse() throws on any other text.
struct Url {
  static Url parse(const std::string& text);
  // Returns a URL of the same scheme and address family, with the wildcard address and port 0.
  Url anywhere() const;
  std::string text() const;

  bool is_raw = false;
  Address address{};
};

// No call blocks.
class Socket final : public Wire {
 public:
  using Take = std::function<void(const Address& from, std::span<const u8> packet)>;

  // Port 0 picks a free port. Throws on failure.
  explicit Socket(const Url& local, bool may_coalesce = true);

  int descriptor() const { return socket_.get(); }
  const Url& url() const { return url_; }
  bool segments() const { return segments_; }

  // Packets gather until flush(), or until there is no room for more.
  void send(const Address& to, const Header& header, std::span<const u8> payload) override;
  void flush();
  // Calls `take` for each packet that has arrived, up to a batch, and returns their number.
  size_t receive(const Take& take);

 private:
  static constexpr size_t most_sends = 64;
  static constexpr size_t most_receives = 16;
  static constexpr size_t datagram_bytes = 64 * kib;

  // Packets of one size for one peer, of which the last may be shorter. The kernel or the NIC cuts them
  // apart.
  struct Run {
    Address to;
    size_t start;
    size_t bytes;
    u16 packet_bytes;
  };

  void open_raw();
  void send_apart(const Run& run);
  void take_raw(Address from, std::span<const u8> datagram, const Take& take) const;
  socklen_t address_bytes() const;

  Url url_;
  posix::Descriptor socket_;
  posix::Descriptor port_claim_;  // for a raw socket, reserves the UDP port of the same number
  bool segments_ = false;
  Bytes outgoing_ = Bytes(4 * datagram_bytes);
  size_t outgoing_bytes_ = 0;
  std::vector<Run> runs_;
  size_t slot_bytes_ = 2 * kib;
  Bytes incoming_;
};

}  // namespace farseal::smt
