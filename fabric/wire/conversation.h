// The framing and the keys of one control connection, for either end. No input or output.
#pragma once

#include <optional>

#include "base/text.h"
#include "fabric/wire/chunk_messages.h"

namespace farseal::wire {

// True if it is this version's, of a known type, and of that type's size.
bool is_valid(const Header& header);
// A clause about the sender of a header that is not valid.
Text describe_invalid(const Header& header);
inline constexpr const char* out_of_turn = "it sent a message out of turn";

struct Message {
  Header header{};
  std::array<u8, sizeof(Hello)> body{};
  Block tag{};  // zeros until there is a key

  template <IsOnWire Body>
  static Message of(const Body& body) {
    Message message{{magic, version, Body::type, sizeof(Body)}};
    __builtin_memcpy(message.body.data(), &body, sizeof(Body));
    return message;
  }

  template <IsOnWire Body>
  std::optional<Body> as() const {
    if (header.type != Body::type) return std::nullopt;
    Body found;
    __builtin_memcpy(&found, body.data(), sizeof(Body));
    return found;
  }
};

enum class Side : u8 { tenant = 1, node };

class Conversation {
 public:
  // The key depends on the secret, both nonces and all that the tenant said.
  Conversation(Side side, const Block& secret, const Hello& hello, const Challenge& challenge);

  // A tag covers the sender and the message's number, so none can be replayed, dropped or reflected.
  Message sign(Message message);
  // The header must be valid.
  [[nodiscard]] bool accept(const Message& message);

  Ticket ticket(const Attach& attach) const;
  [[nodiscard]] bool is_genuine(const Ticket& offered) const;
  Block answer_to(const Ticket& offered) const;

 private:
  enum class Purpose : u8 { from_tenant = 1, from_node, ticket, answer };

  Block tag(Purpose purpose, u64 number, const Message& message) const;

  Side side_;
  secure::Cmac key_;
  u64 sent_ = 0;
  u64 accepted_ = 0;
};

}  // namespace farseal::wire
