// Whatever a tenant sends, the node touches nothing beyond that tenant's grants and chunks, and gets them all
// back zeroed.
#include <thread>

#include "fabric/tcp/control_socket.h"
#include "memnode/session_server.h"
#include "tests/fuzz/input.h"

namespace farseal::fuzz {
namespace {

using wire::Message;

constexpr u64 pool_bytes = 2 * mib;
constexpr u64 quota_bytes = 64 * kib;

struct Visit {
  explicit Visit(memnode::SessionServer& session_server)
      : thread([this, &session_server] {
          session_server.serve(sockets.theirs, [] {});
          sockets.theirs = {};
        }) {}

  int socket() const { return sockets.ours.get(); }
  Message exchange(const Message& message) const {
    fabric::send_message(socket(), message, in_time());
    return fabric::receive_message(socket(), in_time());
  }

  SocketPair sockets;
  std::jthread thread;
};

void be_a_tenant(memnode::SessionServer& session_server, const Visit& control, Input& input) {
  const wire::Hello hello{
      {}, 0, 0, input.next<u32>() | 1, wire::channels_with_management, wire::Fabric::tcp, {"fuzz"}};
  const auto challenge = fabric::expect<wire::Challenge>(control.exchange(Message::of(hello)));
  wire::Conversation talk(wire::Side::tenant, {}, hello, challenge);
  const auto welcome = fabric::expect<wire::Welcome>(control.exchange(talk.sign(Message::of(wire::Proof{}))));
  control.exchange(talk.sign(Message::of(wire::Ask{page_bytes, 2})));
  if (input.next<u8>() % 4 != 0) {
    control.exchange(talk.sign(Message::of(wire::Open{2 * page_bytes, 2})));
    control.exchange(talk.sign(Message::of(wire::Allocate{})));
  }
  if (input.next<u8>() % 2 == 0) {
    constexpr std::array<u32, 4> channels{0, 1, wire::allocating_channel, wire::freeing_channel};
    const Visit data(session_server);
    const wire::Ticket ticket =
        talk.ticket({welcome.session, channels[input.next<u8>() % channels.size()], 1});
    posix::send_all(data.socket(), wire::bytes_of(ticket), in_time());
    return finish(data.socket(), input.take_all());
  }
  try {
    while (!input.empty()) control.exchange(talk.sign(input.message()));
  } catch (const std::runtime_error&) {
    return;  // the node has hung up
  }
}

void run(Input input) {
  static memnode::PoolMemory pool(pool_bytes, "");
  fabric::Credential tenant;
  tenant.name = "fuzz";
  tenant.quota_bytes = quota_bytes;
  memnode::Ledger ledger(pool_bytes, {tenant});
  {
    memnode::SessionServer session_server(pool, ledger, 0);
    const Visit control(session_server);
    if (input.next<u8>() % 4 != 0) be_a_tenant(session_server, control, input);
    finish(control.socket(), input.take_all());
    session_server.close();
  }
  static const std::vector<u8> zeros(2 * quota_bytes);
  require(ledger.free_bytes() == pool_bytes && std::ranges::equal(pool.bytes().first(zeros.size()), zeros));
}

}  // namespace
}  // namespace farseal::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::fuzz::run({data, size});
  return 0;
}
