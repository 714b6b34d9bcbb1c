#include "bench/tcp/bare_sockets.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/posix/error.h"
#include "base/posix/mapping.h"
#include "base/posix/threads.h"
#include "crypto/page_format.h"
#include "fabric/wire/messages.h"

namespace farseal::bench {
namespace {

constexpr size_t deepest = 32;
constexpr size_t reply_bytes = sizeof(wire::Reply) + secure::sealed_bytes;

struct Request {
  u64 slot;
  u64 replies_per_send;
  u64 spin_for_next;
};
static_assert(sizeof(Request) == sizeof(wire::Request));

size_t receive_some(int socket, void* into, size_t room, bool spinning) {
  for (;;) {
    const ssize_t received = recv(socket, into, room, spinning ? MSG_DONTWAIT : 0);
    if (received >= 0 || errno != EAGAIN) return std::max<ssize_t>(received, 0);
  }
}

[[noreturn]] void serve(int socket) {
  const posix::Mapping pool = posix::Mapping::anonymous(tcp_slots * secure::sealed_bytes);
  madvise(pool.data(), pool.size(), MADV_HUGEPAGE);  // as the memory node does
  std::memset(pool.data(), 1, pool.size());
  std::array<Request, deepest> requests{};
  std::array<iovec, 2 * deepest> pieces{};
  wire::Reply header{};
  // The client sends whole requests, a few hundred bytes at a time, and loopback does not split those.
  for (bool spinning = false;;) {
    const size_t count = receive_some(socket, requests.data(), sizeof(requests), spinning) / sizeof(Request);
    if (count == 0) _exit(0);
    spinning = requests[count - 1].spin_for_next != 0;
    for (size_t index = 0, used = 0; index < count; ++index) {
      pieces[used++] = {&header, sizeof(header)};
      pieces[used++] = {pool.data() + requests[index].slot * secure::sealed_bytes, secure::sealed_bytes};
      if (index + 1 != count && used / 2 != requests[index].replies_per_send) continue;
      if (writev(socket, pieces.data(), static_cast<int>(std::exchange(used, 0))) < 0) _exit(1);
    }
  }
}

posix::Descriptor blocking(posix::Descriptor socket) {
  posix::checked(fcntl(socket.get(), F_SETFL, 0), "set up a socket");
  return socket;
}

}  // namespace

BareClient::BareClient() : replies_(deepest * reply_bytes) {
  const posix::Descriptor listener = blocking(posix::listen_tcp(posix::resolve("127.0.0.1", 0).front()));
  socket_ = blocking(
      posix::connect_tcp(posix::SocketAddress::of_this_end(listener.get()), posix::Deadline(posix::forever)));
  const posix::Descriptor served = blocking(posix::accept_tcp(listener.get()));
  if (posix::checked(fork(), "fork") != 0) return;
  socket_ = {};
  serve(served.get());
}

void BareClient::read(BareStyle style, size_t count, size_t depth) {
  std::array<Request, deepest> requests{};
  for (size_t sent = 0, bytes = 0; bytes < count * reply_bytes;) {
    size_t batch = 0;
    for (; sent < std::min(count, bytes / reply_bytes + depth); ++sent)
      requests[batch++] = {random_() % tcp_slots, style.replies_per_send,
                           style.spinning && sent + 1 < count ? 1U : 0U};
    if (batch != 0) posix::checked(send(socket_.get(), requests.data(), batch * sizeof(Request), 0), "send");
    const size_t received = receive_some(socket_.get(), replies_.data(), replies_.size(), style.spinning);
    if (received == 0) posix::fail("the bare server has gone");
    bytes += received;
  }
}

}  // namespace farseal::bench
