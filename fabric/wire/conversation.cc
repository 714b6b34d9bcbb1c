#include "fabric/wire/conversation.h"

namespace farseal::wire {
namespace {

template <typename... Bodies>
bool is_one_of(const Header& header) {
  return ((header.type == Bodies::type && header.body_bytes == sizeof(Bodies)) || ...);
}

secure::Cmac derive_key(const Block& secret, const Hello& hello, const Challenge& challenge) {
  struct Transcript {
    std::array<char, 16> label;
    Hello hello;
    Challenge challenge;
  };
  Block key = secure::Cmac(secret).tag(bytes_of(Transcript{{"farseal node 1"}, hello, challenge}));
  const secure::Cmac derived(key);
  wipe(key.data(), key.size());
  return derived;
}

}  // namespace

bool is_valid(const Header& header) {
  return header.magic == magic && header.version == version &&
         is_one_of<Hello, Challenge, Proof, Welcome, Refusal, Ask, Grant, Ping, Status, Leave, Attach, Open,
                   Opened, Allocate, Chunk, Free, Bind, Offer, Claim, Survey, Listing>(header);
}

Text describe_invalid(const Header& header) {
  if (header.magic != magic) return Text("it does not speak Farseal's protocol");
  if (header.version != version)
    return Text("it speaks protocol version ", header.version, ", and this release speaks ", version);
  return Text("it sent a message of an unknown type or the wrong size");
}

Conversation::Conversation(Side side, const Block& secret, const Hello& hello, const Challenge& challenge)
    : side_(side), key_(derive_key(secret, hello, challenge)) {}

Block Conversation::tag(Purpose purpose, u64 number, const Message& message) const {
  struct Covered {
    u64 purpose;
    u64 number;
    Header header;
    decltype(Message::body) body;
  };
  const Covered covered{static_cast<u64>(purpose), number, message.header, message.body};
  return key_.tag(bytes_of(covered).first(offsetof(Covered, body) + message.header.body_bytes));
}

Message Conversation::sign(Message message) {
  message.tag = tag(side_ == Side::tenant ? Purpose::from_tenant : Purpose::from_node, sent_++, message);
  return message;
}

bool Conversation::accept(const Message& message) {
  const Purpose from_peer = side_ == Side::tenant ? Purpose::from_node : Purpose::from_tenant;
  if (!secure::same_tag(message.tag, tag(from_peer, accepted_, message))) return false;
  ++accepted_;
  return true;
}

Ticket Conversation::ticket(const Attach& attach) const {
  const Message message = Message::of(attach);
  return {message.header, attach, tag(Purpose::ticket, 0, message)};
}

bool Conversation::is_genuine(const Ticket& offered) const {
  return is_valid(offered.header) && offered.header.type == Type::attach &&
         secure::same_tag(offered.tag, ticket(offered.attach).tag);
}

Block Conversation::answer_to(const Ticket& offered) const {
  return tag(Purpose::answer, 0, Message::of(offered.attach));
}

}  // namespace farseal::wire
