// A memory node's data plane and a tenant's, on fake NICs.
#pragma once

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <mutex>

#include "base/posix/mapping.h"
#include "memnode/responder.h"
#include "tests/native/verbs/fake_rdma.h"

namespace farseal::test {

using fabric::Channel;
using fabric::Remote;
using fabric::Transfer;
using fake_rdma::Nic;
using testing::HasSubstr;

inline constexpr u64 second_ns = 1'000'000'000;
inline constexpr wire::Block right_answer{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

inline posix::SocketAddress address_of(const std::string& host, u16 port = 7000) {
  posix::SocketAddress address;
  auto& four = reinterpret_cast<sockaddr_in&>(address.storage);
  auto& six = reinterpret_cast<sockaddr_in6&>(address.storage);
  four.sin_port = htons(port);
  four.sin_family = host.find(':') == std::string::npos ? AF_INET : AF_INET6;
  inet_pton(four.sin_family, host.c_str(),
            four.sin_family == AF_INET ? static_cast<void*>(&four.sin_addr) : &six.sin6_addr);
  return address;
}

inline std::vector<u8> pattern(size_t bytes, u64 seed) {
  std::vector<u8> made(bytes);
  for (u8& byte : made)
    byte = static_cast<u8>((seed = seed * 6364136223846793005 + 1442695040888963407) >> 56);
  return made;
}

template <typename Body>
std::string error_of(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

class TextFile {
 public:
  explicit TextFile(const std::string& text) { std::ofstream(path, std::ios::binary) << text; }
  ~TextFile() { unlink(path.c_str()); }

  const std::string path = testing::TempDir() + "nic-keys-" + std::to_string(getpid());
};

// Two sessions with one grant each. A ticket is good if it names one of them.
class Node final : public memnode::Gate {
 public:
  static constexpr size_t grant_bytes = 80 * page_bytes;

  struct Session {
    posix::Mapping memory = posix::Mapping::anonymous(grant_bytes);
    std::unique_ptr<memnode::Domain> domain;
    Remote grant;
    std::array<std::unique_ptr<memnode::DataConnection>, wire::max_channels> connections;
  };

  explicit Node(const std::string& listen = "127.0.0.1", const std::string& host = "127.0.0.1")
      : Node(address_of(listen), address_of(host)) {
    for (Session& session : sessions_) {
      session.domain = responder_->open_domain(address_);
      session.grant = session.domain->expose(session.memory.bytes());
    }
  }

  ~Node() {
    const std::lock_guard locked(mutex);
    for (Session& session : sessions_) {
      session.connections = {};
      session.domain.reset();
    }
  }

  bool admit(const wire::Ticket& ticket, wire::Fabric fabric, const std::string& /*host*/,
             const Accept& accept) override {
    const std::lock_guard locked(mutex);
    if (fabric != wire::Fabric::rdma || ticket.attach.session >= sessions_.size()) return false;
    Session& session = sessions_[ticket.attach.session];
    if (session.domain == nullptr) return false;
    try {
      session.connections[ticket.attach.channel] = accept(*session.domain, right_answer);
      return true;
    } catch (const std::exception& error) {
      last_error = error.what();
      return false;
    }
  }

  fabric::Dial dial(u64 session = 0, u32 channel = 0) const {
    wire::Ticket ticket{};
    ticket.attach = {.session = session, .channel = channel, .serial = 0};
    return {address_,
            ticket,
            right_answer,
            posix::Deadline(20 * second_ns),
            [scratch = grant(session % 2).at(grant_bytes - 2 * page_bytes)] { return scratch; },
            [this, session, channel] { return dial(session, channel); }};
  }

  Remote grant(size_t session = 0) const { return sessions_[session].grant; }
  u8* memory(size_t session = 0) const { return sessions_[session].memory.data(); }
  std::vector<u8> stored(size_t offset, size_t bytes, size_t session = 0) const {
    return {memory(session) + offset, memory(session) + offset + bytes};
  }

  void hang_up(u32 channel = 0) {
    const std::lock_guard locked(mutex);
    sessions_[0].connections[channel].reset();
  }

  std::mutex mutex;  // holding it keeps the node from answering
  std::string last_error;

 private:
  // Once this has run, so will the destructor, which closes the domains before their responder.
  Node(const posix::SocketAddress& listen, const posix::SocketAddress& address)
      : address_(address), responder_(memnode::VerbsResponder::listen(listen, pool_.bytes(), *this)) {}

  posix::SocketAddress address_;
  posix::Mapping pool_ = posix::Mapping::anonymous(page_bytes);  // for chunks, which no session opens
  std::array<Session, 2> sessions_;
  std::unique_ptr<memnode::VerbsResponder> responder_;
};

// Polls until a transfer is done, the channel breaks, or far too long has passed.
inline std::optional<Channel::Done> next_done(Channel& channel) {
  for (const posix::Deadline deadline(10 * second_ns);
       deadline.left_ms() != 0 && channel.fault() == nullptr;) {
    if (const std::optional<Channel::Done> done = channel.poll()) return done;
  }
  return std::nullopt;
}

// "intact", "corrupt", or the channel's fault.
inline std::string outcome_of(Channel& channel, const Transfer& transfer) {
  channel.start(transfer);
  channel.flush();
  if (const std::optional<Channel::Done> done = next_done(channel))
    return done->intact ? "intact" : "corrupt";
  return channel.fault() != nullptr ? channel.fault() : "silence";
}

inline void expect_done_in_order(Channel& channel, u64 count) {
  for (u64 id = 0; id < count; ++id) {
    const Channel::Done done = next_done(channel).value_or(Channel::Done{~u64{0}, false});
    ASSERT_EQ(done.id, id) << (channel.fault() != nullptr ? channel.fault() : "");
    ASSERT_TRUE(done.intact);
  }
}

inline Transfer reading(std::span<u8> local, Remote remote, u64 id = 0) {
  return {.id = id, .local = local.data(), .length = static_cast<u32>(local.size()), .remote = remote};
}

inline Transfer writing(std::span<u8> local, Remote remote, u64 id = 0) {
  Transfer transfer = reading(local, remote, id);
  transfer.reading = false;
  return transfer;
}

// Every test must end with nothing open and no rule broken.
class OnFakeNic : public testing::Test {
 protected:
  OnFakeNic() { fake_rdma::install({Nic{}}); }
  ~OnFakeNic() override {
    EXPECT_THAT(fake_rdma::take_violations(), testing::IsEmpty());
    EXPECT_EQ(fake_rdma::census().objects, 0U);
  }
};

}  // namespace farseal::test
