#include "fabric/verbs/connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/posix/raw_syscall.h"

namespace farseal::verbs {
namespace {

constexpr u8 most_retries = 7;     // which Soft-RoCE takes for no limit
constexpr int nobody_listens = 8;  // InfiniBand's reason for a rejection: "invalid service id"
constexpr u64 local_lookup_ns = 2'000'000'000;

// The kernel wants a time limit of its own for each look-up.
int lookup_ms(const posix::Deadline& deadline) {
  constexpr int longest_ms = 60'000;
  const int left_ms = deadline.left_ms();
  return left_ms < 0 ? longest_ms : std::clamp(left_ms, 1, longest_ms);
}

const char* describe_failure(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return "no RDMA device reaches that address (see `rdma link`, or use tcp://)";
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return "the RDMA fabric has no route to that address";
    case RDMA_CM_EVENT_UNREACHABLE:
      return "no answer over RDMA";
    case RDMA_CM_EVENT_REJECTED:
      return event.status == nobody_listens ? "nothing listens for RDMA at that address"
                                            : "the node refused the RDMA connection";
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return "the RDMA device was removed";
    default:
      return "the RDMA connection failed while it was being made";
  }
}

rdma_event_channel* create_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  if (channel != nullptr) return channel;
  const int error = errno;
  device_names();  // the likelier cause, if it throws
  posix::fail("cannot open /dev/infiniband/rdma_cm: ", std::strerror(error), " (try `modprobe rdma_ucm`)");
}

}  // namespace

EventQueue::EventQueue() : channel_(create_channel()) {
  posix::checked(fcntl(descriptor(), F_SETFL, O_NONBLOCK), "make RDMA's events non-blocking");
}

ConnectionId EventQueue::create_id() const {
  rdma_cm_id* id = nullptr;
  posix::checked(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "create an RDMA connection");
  return ConnectionId(id);
}

Event EventQueue::take() const {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_.get(), &event) == 0) return Event(event);
  if (errno != EAGAIN && errno != EINTR) posix::checked(-1, "read an RDMA connection event");
  return {};
}

posix::SocketAddress unmapped(const posix::SocketAddress& address) {
  const auto& six = reinterpret_cast<const sockaddr_in6&>(address.storage);
  if (six.sin6_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) return address;
  posix::SocketAddress result;
  auto& four = reinterpret_cast<sockaddr_in&>(result.storage);
  four.sin_family = AF_INET;
  four.sin_port = six.sin6_port;
  four.sin_addr.s_addr = six.sin6_addr.s6_addr32[3];
  result.length = sizeof(four);
  return result;
}

std::string device_name_of(const rdma_cm_id& id) { return ibv_get_device_name(id.verbs->device); }

std::string device_name_at(const posix::SocketAddress& address) {
  posix::SocketAddress local = unmapped(address);
  // A loopback address has no device until somebody connects to it.
  if (local.is_loopback()) return Connection(local, posix::Deadline(local_lookup_ns)).device_name();

  reinterpret_cast<sockaddr_in&>(local.storage).sin_port = 0;  // the listener has the real one
  const EventQueue events;
  const ConnectionId id = events.create_id();
  if (rdma_bind_addr(id.get(), local.get()) != 0 || id->verbs == nullptr)
    posix::fail("no RDMA device has the address ", local.host(), " (see `rdma link`)");
  return device_name_of(*id);
}

void require_loopback_route(const posix::SocketAddress& address) {
  const posix::Deadline deadline(local_lookup_ns);
  try {
    Connection(address, deadline).find_route(deadline);
  } catch (const std::runtime_error& error) {
    posix::fail("RDMA cannot reach ", address.host(),
                ", so listen on the address of an RDMA device's interface (see `rdma link`): ", error.what());
  }
}

QueuePair::Path path_of(rdma_cm_id& id) {
  return [&id](ibv_qp_attr& attributes) {
    int mask = 0;
    posix::checked(rdma_init_qp_attr(&id, &attributes, &mask), "read an RDMA connection's path");
    return mask;
  };
}

Connection::Connection(const posix::SocketAddress& address, const posix::Deadline& deadline) {
  posix::SocketAddress peer = unmapped(address);
  posix::checked(rdma_resolve_addr(id_.get(), nullptr, peer.get(), lookup_ms(deadline)),
                 "find an RDMA device that reaches ", peer.host());
  await(RDMA_CM_EVENT_ADDR_RESOLVED, deadline);
}

void Connection::find_route(const posix::Deadline& deadline) {
  posix::checked(rdma_resolve_route(id_.get(), lookup_ms(deadline)), "find an RDMA route");
  await(RDMA_CM_EVENT_ROUTE_RESOLVED, deadline);
}

void Connection::establish(const Device& device, QueuePair& queue_pair, const fabric::Dial& dial) {
  find_route(dial.deadline);

  rdma_conn_param offer{};
  offer.private_data = &dial.ticket;
  offer.private_data_len = sizeof(dial.ticket);
  offer.initiator_depth = device.most_reads_sent();
  offer.retry_count = most_retries;
  offer.qp_num = queue_pair.number();
  posix::checked(rdma_connect(id_.get(), &offer), "ask for an RDMA connection");

  const Event response = await(RDMA_CM_EVENT_CONNECT_RESPONSE, dial.deadline);
  // Each answer can be guessed at only once, so the comparison's timing gives nothing away.
  if (message_in<wire::Block>(response->param.conn) != dial.answer)
    posix::fail("the RDMA connection was answered by somebody other than the node");
  const u8 reads = std::min(offer.initiator_depth, response->param.conn.initiator_depth);
  if (reads == 0) posix::fail("the node's RDMA device serves no READs");
  queue_pair.connect(path_of(*id_), reads);
  posix::checked(rdma_establish(id_.get()), "complete an RDMA connection");
}

bool Connection::has_ended() const {
  // Every event from now on is a disconnect, or the loss of the device or its address. Reading it would
  // allocate.
  pollfd watched{events_.descriptor(), POLLIN, 0};
  return posix::raw_syscall(SYS_poll, &watched, 1, 0) > 0;
}

Event Connection::await(rdma_cm_event_type expected, const posix::Deadline& deadline) const {
  for (;;) {
    deadline.wait_for(events_.descriptor(), POLLIN);
    Event event = events_.take();
    if (event == nullptr) continue;
    if (event->event != expected) posix::fail(describe_failure(*event));
    return event;
  }
}

}  // namespace farseal::verbs
