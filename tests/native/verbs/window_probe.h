// What an RDMA device lets one tenant of a memory node do with another's chunk: the fake, or a real one.
#pragma once

#include <algorithm>
#include <map>

#include "fabric/cluster/allocator.h"

namespace farseal::test {

inline posix::Deadline in_a_minute() { return posix::Deadline(60'000'000'000); }

// Gives the letter that fills the page, or the fault.
inline std::string move_page(fabric::Channel& channel, fabric::Remote remote, bool reading, char letter) {
  std::vector<u8> bytes(page_bytes, letter);
  channel.start({.reading = reading, .local = bytes.data(), .length = page_bytes, .remote = remote});
  channel.flush();
  for (const posix::Deadline in_time = in_a_minute(); !channel.poll();) {
    if (channel.fault() != nullptr) return channel.fault();
    if (in_time.left_ms() == 0) return "silence";
  }
  if (std::ranges::count(bytes, bytes[0]) != page_bytes) return "a mixture";
  return bytes[0] == 0 ? "zeros" : std::string(1, static_cast<char>(bytes[0]));
}

class WindowTenant {
 public:
  static constexpr u64 chunk_bytes = 2 * page_bytes;

  WindowTenant(const std::string& url, const std::string& credential_file)
      : credential(fabric::read_credential(credential_file)),
        session(fabric::NodeAddress::parse(url), credential, 60'000'000'000) {
    session.connect(in_a_minute());
    if (!allocator.open(in_a_minute())) posix::fail("the node has no chunks");
  }
  ~WindowTenant() { session.leave(in_a_minute()); }

  wire::Chunk allocate() { return allocator.allocate(1, in_a_minute()).chunks.at(0); }
  fabric::Remote window_on(const wire::Chunk& chunk, u32 number = 0) {
    channel(number);
    return {chunk.address, allocator.bind(chunk.handle, number, in_a_minute())};
  }
  std::string write(fabric::Remote remote, char letter) {
    return move_page(channel(0), remote, false, letter);
  }
  std::string read(fabric::Remote remote, u32 number = 0) {
    return move_page(channel(number), remote, true, '?');
  }

  wire::Chunk give(const wire::Chunk& chunk, WindowTenant& receiver, wire::Gift gift) {
    wire::Offer offer{{1, 2, 3}, chunk.handle, gift, {}};
    receiver.credential.name.copy(offer.tenant.data(), wire::longest_tenant_name);
    allocator.offer({&offer, 1}, in_a_minute());
    const wire::Claim claim{offer.secret, session.welcome().session, chunk.handle, 0};
    return receiver.allocator.claim({&claim, 1}, in_a_minute()).at(0);
  }

  fabric::Credential credential;
  fabric::Session session;
  fabric::Allocator allocator{session, {chunk_bytes, 2}, fabric::Allocation::rpc, {}};

 private:
  // A refusal ends a connection, and its windows with it.
  fabric::Channel& channel(u32 number) {
    std::unique_ptr<fabric::Channel>& open = channels_[number];
    if (!open || open->fault() != nullptr) open = transport_->connect(session.dial(number, in_a_minute()));
    return *open;
  }

  std::unique_ptr<fabric::Transport> transport_ = fabric::make_verbs_transport({});
  std::array<std::unique_ptr<fabric::Channel>, 2> channels_;
};

// Gives the steps that went otherwise than they should, with their outcomes.
inline std::map<std::string, std::string> probe_windows(WindowTenant& owner, WindowTenant& other,
                                                        u32 tags_to_try) {
  const std::string refused = "it refused access to its memory";
  std::map<std::string, std::string> surprises;
  const auto expect = [&](const std::string& step, const std::string& outcome, const std::string& expected) {
    if (outcome != expected) surprises[step] = outcome;
  };
  const wire::Chunk own = owner.allocate();
  const wire::Chunk next = other.allocate();
  const fabric::Remote window = owner.window_on(own);
  expect("owner writes", owner.write(window, 'A'), "A");
  expect("owner reads on its second queue pair", owner.read(owner.window_on(own, 1), 1), "A");
  expect("owner uses one queue pair's key on another", owner.read(window, 1), refused);
  expect("other writes with the owner's key", other.write(window, 'X'), refused);
  for (u32 step = 0; step < tags_to_try; ++step) {
    const u32 key = (window.key & ~0xffU) | static_cast<u8>(window.key + step);
    expect("other reads with tag " + std::to_string(key & 0xff), other.read({window.address, key}), refused);
  }
  expect("other reads there with its own key", other.read({own.address, other.window_on(next).key}), refused);
  expect("other reads a byte beyond its own", other.read(other.window_on(next).at(page_bytes + 1)), refused);
  const auto verdict = other.session.exchange(wire::Message::of(wire::Free{own.handle, 0}), in_a_minute());
  expect("other frees the owner's", std::to_string(verdict.as<wire::Chunk>()->handle), "0");
  expect("owner reads", owner.read(window), "A");

  const wire::Chunk shared = owner.give(own, other, wire::Gift::read_only);
  expect("a reader reads", other.read(other.window_on(shared)), "A");
  expect("a reader writes", other.write(other.window_on(shared), 'X'), refused);
  other.allocator.free({&shared.handle, 1}, in_a_minute());  // nothing is given whole while it has readers
  const wire::Chunk given = owner.give(own, other, wire::Gift::whole);
  expect("the old owner reads", owner.read(window), refused);
  expect("the new owner reads", other.read(other.window_on(given)), "A");
  expect("the new owner writes", other.write(other.window_on(given), 'B'), "B");

  const fabric::Remote stale = other.window_on(next);
  expect("other writes its own", other.write(stale, 'C'), "C");
  other.allocator.free({&next.handle, 1}, in_a_minute());
  expect("other reads what it has freed", other.read(stale), refused);
  return surprises;
}

}  // namespace farseal::test
