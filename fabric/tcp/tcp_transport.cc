#include "fabric/tcp/tcp_transport.h"

#include "base/posix/error.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

class TcpTransport final : public Transport {
 public:
  Capabilities capabilities() const override {
    return {.allocates_by_chains = true, .binds_per_connection = false};
  }

  std::unique_ptr<Channel> connect(const Dial& dial) override { return make_tcp_channel(attach_tcp(dial)); }
};

}  // namespace

posix::Descriptor attach_tcp(const Dial& dial) {
  posix::Descriptor socket = posix::connect_tcp(dial.address, dial.deadline);
  posix::send_all(socket.get(), wire::bytes_of(dial.ticket), dial.deadline);
  wire::Block answer{};
  posix::receive_exactly(socket.get(), answer, dial.deadline);
  if (!secure::same_tag(answer, dial.answer)) posix::fail("a data connection failed authentication");
  return socket;
}

std::unique_ptr<Transport> make_tcp_transport() { return std::make_unique<TcpTransport>(); }

}  // namespace farseal::fabric
