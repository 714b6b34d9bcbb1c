// Turns a fuzzer's bytes into messages that are well formed enough to get past a MAC.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "base/posix/socket.h"
#include "fabric/wire/conversation.h"

namespace farseal::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

inline posix::Deadline in_time() { return posix::Deadline(60'000'000'000); }

class Input {
 public:
  Input(const u8* data, size_t size) : rest_(data, size) {}

  bool empty() const { return rest_.empty(); }
  std::span<const u8> take(size_t most) {
    const std::span<const u8> taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  std::span<const u8> take_all() { return take(rest_.size()); }

  template <typename T>
  T next() {
    T value{};
    std::ranges::copy(take(sizeof(value)), reinterpret_cast<u8*>(&value));
    return value;
  }

  // Of any type, and of that type's size.
  wire::Message message() {
    using namespace wire;
    return one_of<Hello, Challenge, Proof, Welcome, Refusal, Ask, Grant, Ping, Status, Leave, Attach, Open,
                  Opened, Allocate, Chunk, Free, Bind, Offer, Claim, Survey, Listing>();
  }

 private:
  template <typename... Bodies>
  wire::Message one_of() {
    wire::Message made;
    size_t chosen = next<u8>() % sizeof...(Bodies);
    ((chosen-- == 0 ? void(made = wire::Message::of(next<Bodies>())) : void()), ...);
    return made;
  }

  std::span<const u8> rest_;
};

struct SocketPair {
  SocketPair() {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    ours = posix::Descriptor(ends[0]);
    theirs = posix::Descriptor(ends[1]);
  }

  posix::Descriptor ours;
  posix::Descriptor theirs;
};

// Sends the bytes and the end of the stream, and reads until the other side has closed.
inline void finish(int socket, std::span<const u8> bytes) {
  try {
    posix::send_all(socket, bytes, in_time());
    shutdown(socket, SHUT_WR);
    for (std::array<u8, 4096> answer{};;) posix::receive_exactly(socket, answer, in_time());
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()) != "no answer");
  }
}

}  // namespace farseal::fuzz
