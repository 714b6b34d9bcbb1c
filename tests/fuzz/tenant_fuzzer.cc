// Whatever a node sends, a tenant writes only where it meant to read, and takes no grant that it did not ask
// for.
#include <poll.h>

#include <thread>

#include "fabric/cluster/session.h"
#include "fabric/tcp/control_socket.h"
#include "fabric/tcp/tcp_channel.h"
#include "tests/fuzz/input.h"

namespace farseal::fuzz {
namespace {

void feed_a_channel(Input& input) {
  SocketPair sockets;
  fabric::TcpChannel channel(std::move(sockets.theirs));
  std::vector<std::vector<u8>> places(1 + input.next<u8>() % 8);  // each its own, for the sanitizer
  for (u64 id = 0; id < places.size(); ++id) {
    places[id].resize(1 + input.next<u8>());
    channel.start(
        {id, input.next<u8>() % 2 == 0, places[id].data(), static_cast<u32>(places[id].size()), {}});
  }
  channel.flush();
  u64 finished = 0;
  while (!input.empty()) {
    posix::send_all(sockets.ours.get(), input.take(1 + input.next<u8>()), in_time());
    while (const auto done = channel.poll()) require(done->id == finished++ && finished <= places.size());
    if (finished == places.size() || channel.fault() != nullptr) return;
  }
  // Closing alone may take effect later, while another process looks at /proc/PID/fd.
  shutdown(sockets.ours.get(), SHUT_RDWR);
  sockets.ours = {};
  require(!channel.poll() && (finished == places.size() || channel.fault() != nullptr));
}

void be_a_node(int listener, Input& input) {
  in_time().wait_for(listener, POLLIN);
  const posix::Descriptor connection = posix::accept_tcp(listener);
  const int socket = connection.get();
  try {
    const auto hello = fabric::expect<wire::Hello>(fabric::receive_message(socket, in_time()));
    const u8 honest_messages = input.next<u8>() % 4;
    if (honest_messages == 0) return finish(socket, input.take_all());
    wire::Conversation talk(wire::Side::node, {}, hello, {});
    fabric::send_message(socket, wire::Message::of(wire::Challenge{}), in_time());
    const wire::Welcome welcome{1, 1, 1, hello.transfer_bytes, hello.channels};
    if (honest_messages > 1) fabric::send_message(socket, talk.sign(wire::Message::of(welcome)), in_time());
    while (!input.empty()) fabric::send_message(socket, talk.sign(input.message()), in_time());
  } catch (const std::runtime_error&) {
    return;  // the tenant has hung up
  }
  finish(socket, {});
}

void feed_a_session(Input& input) {
  static const posix::Descriptor listener = posix::listen_tcp(posix::resolve("127.0.0.1", 0).front());
  const std::jthread node([&] { be_a_node(listener.get(), input); });
  const fabric::Credential nobody;
  const u16 port = posix::SocketAddress::of_this_end(listener.get()).port();
  fabric::Session session(fabric::NodeAddress::parse("tcp://127.0.0.1:" + std::to_string(port)), nobody, 1);
  try {
    for (session.connect(in_time());; session.ping(in_time())) {
      const wire::Grant grant = session.ask({page_bytes, 4}, in_time());
      require(grant.bytes <= 4 * page_bytes && grant.bytes % page_bytes == 0);
    }
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()) != "no answer");
  }
}

}  // namespace
}  // namespace farseal::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::fuzz::Input input(data, size);
  if (input.next<uint8_t>() % 2 == 0) {
    farseal::fuzz::feed_a_channel(input);
  } else {
    farseal::fuzz::feed_a_session(input);
  }
  return 0;
}
