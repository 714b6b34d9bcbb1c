// A TCP connection between two holders of certificates. TLS 1.3 only authenticates them and agrees on keys.
// After the handshake, messages are sealed under those keys, and data that has its own protection, such as
// sealed pages, is sent raw.
#pragma once

#include <poll.h>

#include "base/posix/socket.h"
#include "extensions/pki/trust.h"
#include "fabric/wire/messages.h"

namespace farseal::handoff {

// Each call blocks for at most `patience_ns`. A failure throws a clause for the caller to put in its message.
class SealedLink {
 public:
  enum class Role : u8 { caller, listener };

  // `cancel` is a descriptor that ends every wait once it is readable, or -1.
  SealedLink(posix::Descriptor socket, const pki::Trust& trust, Role role, u64 patience_ns, int cancel = -1);
  static SealedLink call(const std::string& url, const pki::Trust& trust, u64 patience_ns);

  const X509& peer() const { return *peer_; }

  // Whether the peer has sent something, or hung up.
  bool is_readable() const;
  void await_readable(u64 patience_ns) const {
    posix::Deadline(patience_ns, cancel_).wait_for(socket_.get(), POLLIN);
  }

  // A message cannot be altered, replayed, reordered, reflected, or taken to another connection.
  void send_bytes(std::span<const u8> bytes);
  void receive_bytes(std::span<u8> bytes);

  template <wire::IsOnWire Message>
  void send(const Message& message) {
    send_bytes(wire::bytes_of(message));
  }
  template <wire::IsOnWire Message>
  Message receive() {
    Message message;
    receive_bytes(wire::writable_bytes_of(message));
    return message;
  }

  // Sends the number of items, and then the items.
  template <wire::IsOnWire Item>
  void send_list(const std::vector<Item>& items) {
    send(u64{items.size()});
    send_bytes(bytes_of(items));
  }
  template <wire::IsOnWire Item>
  std::vector<Item> receive_list(u64 most) {
    std::vector<Item> items = receive_raw_items<Item>(checked_count(receive<u64>(), most));
    open(bytes_of(items));
    return items;
  }

  // A verdict answers a step of a protocol: it is empty for acceptance, and otherwise the reason for refusal.
  void send_verdict(std::string_view refusal) {
    send_list(std::vector<char>(refusal.begin(), refusal.end()));
  }
  std::string receive_verdict();

  void send_raw(std::span<const u8> bytes) const { posix::send_all(socket_.get(), bytes, deadline()); }
  void receive_raw(std::span<u8> bytes) const { posix::receive_exactly(socket_.get(), bytes, deadline()); }
  // `count` comes from the peer and is not trusted, so memory is allocated only as the items arrive.
  template <wire::IsOnWire Item>
  std::vector<Item> receive_raw_items(u64 count) const {
    std::vector<Item> items;
    for (u64 held = 0; held < count; held = items.size()) {
      items.resize(std::min(count, 2 * held + mib / sizeof(Item)));
      receive_raw(bytes_of(items).subspan(held * sizeof(Item)));
    }
    return items;
  }

  template <typename Item>
  static std::span<const u8> bytes_of(const std::vector<Item>& items) {
    return {reinterpret_cast<const u8*>(items.data()), items.size() * sizeof(Item)};
  }
  template <typename Item>
  static std::span<u8> bytes_of(std::vector<Item>& items) {
    return {reinterpret_cast<u8*>(items.data()), items.size() * sizeof(Item)};
  }

 private:
  using Cipher = pki::Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

  static u64 checked_count(u64 count, u64 most);
  void shake_hands(SSL& tls, Role role);
  // Reads the next tag from the socket, and decrypts and checks `bytes` in place.
  void open(std::span<u8> bytes);
  posix::Deadline deadline() const { return posix::Deadline(patience_ns_, cancel_); }

  posix::Descriptor socket_;
  u64 patience_ns_;
  int cancel_;
  pki::Certificate peer_;
  Cipher sealing_{EVP_CIPHER_CTX_new()};
  Cipher opening_{EVP_CIPHER_CTX_new()};
  u64 sent_ = 0;
  u64 received_ = 0;
};

}  // namespace farseal::handoff
