// Whatever a memory node sends to a kernel that pages over its own NIC, the kernel trusts it only if it knows
// the secret, and takes no reply that it did not ask for. The input is a list of moves by either side.
#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "fabric/extent_size.h"
#include "tests/fuzz/input.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/net/node_chunks.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

// The node's end of a connection.
struct Peer {
  template <typename T>
  std::optional<T> hear() {
    if (heard.size() < sizeof(T)) return std::nullopt;
    const T value = fuzz::Input(heard.data(), heard.size()).next<T>();
    heard.erase(heard.begin(), heard.begin() + sizeof(T));
    return value;
  }
  void say(std::span<const u8> bytes) { said.insert(said.end(), bytes.begin(), bytes.end()); }
  void say(const wire::Message& message) {
    say(wire::bytes_of(message.header));
    say(std::span(message.body).first(message.header.body_bytes));
    say(message.tag);
  }

  std::unique_ptr<Connection> kernels_end;
  std::vector<u8> heard;
  std::vector<u8> said;  // and not yet consumed
  bool has_closed = false;
  bool is_admitted = false;
};

std::deque<Peer> peers;
u64 clock_ns;

Peer& peer_of(const Connection* connection) {
  return *std::ranges::find(peers, connection, [](const Peer& peer) { return peer.kernels_end.get(); });
}

class Machine final : public Platform {
 public:
  void* allocate_table(size_t bytes) override { return tables_.emplace_back(bytes).data(); }
  void* allocate_secret(size_t bytes) override { return allocate_table(bytes); }
  DmaBuffer allocate_dma(size_t bytes) override { return {static_cast<u8*>(allocate_table(bytes))}; }
  void fill_random(std::span<u8> bytes) override { kernel::fill_random(bytes); }
  u64 now_ns() override { return clock_ns; }
  void relax(u64 /*turns*/) override {}
  void end_program(const Text& /*cause*/) override { std::abort(); }

 private:
  std::list<std::vector<u8>> tables_;
};

// It follows the protocol as far as it is told to.
class Node {
 public:
  Node(fuzz::Input& input, const wire::Block& secret) : input_(input), secret_(secret) {}

  void answer(Peer& peer) {
    if (peer.is_admitted) return answer_request(peer);
    const auto header = fuzz::Input(peer.heard.data(), peer.heard.size()).next<wire::Header>();
    if (header.type == wire::Type::attach) return admit(peer);
    if (!wire::is_valid(header)) return;
    wire::Message message{header};
    std::copy_n(&peer.heard[sizeof(header)], header.body_bytes, message.body.begin());
    peer.heard.clear();
    if (const auto hello = message.as<wire::Hello>()) {
      talk_.emplace(wire::Side::node, secret_, *hello, wire::Challenge{});
      peer.say(wire::Message::of(wire::Challenge{}));
    } else if (header.type == wire::Type::proof) {
      sign(peer,
           wire::Message::of(wire::Welcome{1, 1, 1, secure::sealed_bytes, wire::channels_with_management}));
    } else if (header.type == wire::Type::open) {
      sign(peer, wire::Message::of(wire::Opened{1}));
    } else if (header.type == wire::Type::survey) {
      sign(peer, wire::Message::of(wire::Listing{input_.next<u8>() % 4U, {input_.next<u8>()}}));
    } else {
      sign(peer, wire::Message::of(wire::Status{gib, 0}));
    }
  }
  void sign(Peer& peer, const wire::Message& message) { peer.say(talk_ ? talk_->sign(message) : message); }

 private:
  void admit(Peer& peer) {
    peer.say(talk_->answer_to(peer.hear<wire::Ticket>().value()));
    peer.is_admitted = true;
  }
  void answer_request(Peer& peer) {
    const std::optional<wire::Request> request = peer.hear<wire::Request>();
    if (!request) return;
    peer.say(wire::bytes_of(wire::Reply{request->serial, wire::Outcome::done}));
    if (request->operation == wire::Operation::read) return peer.say(input_.take(request->length));
    if (peer.hear<wire::Handle>() != 0) return;  // it has freed one
    const wire::Chunk chunk{0, input_.next<u8>(), 0, static_cast<wire::Shortage>(input_.next<u8>() % 8), 0};
    peer.say(wire::bytes_of(chunk));
  }

  fuzz::Input& input_;
  wire::Block secret_;
  std::optional<wire::Conversation> talk_;
};

// One channel of the pager's, which reads a few bytes at a time.
struct Tenant {
  Tenant() : session(machine, settings, ns_per_second), chunks(machine, session), line(session, 0, 256) {}

  void advance() {
    chunks.advance();
    session.forget_trouble();  // as a reply on another channel does
    require(!session.is_hopeless() || !session.trouble().empty());
    if (!line.open()) return;
    const u32 asked = line.outstanding();
    std::vector<u8> place(read_bytes);
    if (line.receive(place)) require(asked > 0 && line.outstanding() == asked - 1);
  }
  void read(u64 remote) {
    const std::optional<NodeChunks::Place> place = chunks.locate(remote);
    if (!place) return;
    require(place->handle != 0);
    if (line.is_open()) line.send({wire::Operation::read, 0, place->key, read_bytes, place->address}, {});
  }

  static constexpr u32 read_bytes = 4;
  Machine machine;
  NodeSettings settings{.address = {}, .secret = {1}};
  NodeSession session;
  NodeChunks chunks;
  NodeLine line;
};

enum Move : u8 { answer, answer_all, sign, garble, close, wait, read, release, move_count };

void play(fuzz::Input input) {
  peers.clear();
  clock_ns = 0;
  Tenant tenant;
  const bool knows_secret = input.next<u8>() != 0;
  Node node(input, knows_secret ? tenant.settings.secret : wire::Block{});
  for (tenant.advance(); !input.empty(); tenant.advance()) {
    require(knows_secret || !(tenant.session.is_ready() || tenant.line.is_open()));
    const u8 byte = input.next<u8>();
    const u8 move = byte % move_count;
    const u8 which = byte / move_count % 4;
    Peer& peer = peers[peers.size() - 1 - which % peers.size()];
    if (move == answer) node.answer(peer);
    if (move == answer_all) std::ranges::for_each(peers, [&](Peer& each) { node.answer(each); });
    if (move == sign) node.sign(peer, input.message());
    if (move == garble) peer.say(input.take(input.next<u8>() % 64));
    if (move == close) peer.has_closed = true;
    if (move == wait) clock_ns += ns_per_second;
    if (move == read) tenant.read(which * fabric::extent_bytes);
    if (move == release) tenant.chunks.release(which * fabric::extent_bytes);
    Connection::sweep(clock_ns);
  }
}

}  // namespace

// What the kernel has beneath net/node_*.cc: a core, TCP, a clock and entropy.

size_t started_cores = 1;

Connection* Connection::dial_for_kernel(Endpoint /*local*/, Endpoint /*remote*/, size_t buffer_bytes) {
  auto* connection = new Connection;
  peers.emplace_back().kernels_end.reset(connection);
  connection->outgoing_.resize(buffer_bytes);
  connection->status_.phase = smoltcp::Phase::open;
  connection->was_open_ = true;
  return connection;
}

void Connection::abandon(bool /*reset*/) {
  require(!std::exchange(is_abandoned_, true));
  peer_of(this).heard.clear();
}

size_t Connection::send(std::span<const u8> bytes) {
  require(!is_abandoned_);
  std::ranges::copy(bytes, std::back_inserter(peer_of(this).heard));
  return bytes.size();
}

size_t Connection::peek(std::span<u8> bytes) {
  require(!is_abandoned_);
  const std::vector<u8>& said = peer_of(this).said;
  const size_t count = std::min(bytes.size(), said.size());
  std::copy_n(said.begin(), count, bytes.begin());
  return count;
}

void Connection::consume(size_t bytes) {
  require(bytes <= received());
  std::vector<u8>& said = peer_of(this).said;
  said.erase(said.begin(), said.begin() + static_cast<ptrdiff_t>(bytes));
  status_.received = said.size();
}

bool Connection::receive_whole(std::span<u8> bytes) {
  if (received() < bytes.size()) return false;
  consume(peek(bytes));
  return true;
}

u64 Connection::sweep(u64 /*now*/) {
  for (const Peer& peer : peers) {
    peer.kernels_end->status_.received = peer.said.size();
    peer.kernels_end->peer_has_finished_ = peer.has_closed;
  }
  return never;
}

void Connection::tune(bool /*no_delay*/, u32 /*probe_s*/, u32 /*give_up_s*/) {}
bool PortClaim::take(Protocol /*protocol*/, Endpoint /*wanted*/) { return true; }
void PortClaim::release() {}
void pump_network() {}
bool has_route_to(u32 /*address*/) { return true; }
u64 monotonic_ns() { return clock_ns; }
void fill_random(std::span<u8> bytes) { std::ranges::fill(bytes, peers.size()); }

const Addressing& own_address() {
  static constexpr Addressing none;
  return none;
}

launch::SharedBlock& shared_block() {
  static launch::SharedBlock block;
  return block;
}

}  // namespace farseal::kernel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::play({data, size});
  return 0;
}
