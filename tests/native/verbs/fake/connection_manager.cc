// librdmacm, for ids whose queue pairs are the caller's own.
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <set>
#include <thread>

#include "tests/native/verbs/fake/world.h"

namespace farseal::fake_rdma {
namespace {

// InfiniBand's sizes of private data, and its reasons for a rejection.
constexpr u8 request_bytes = 56;
constexpr u8 reply_bytes = 196;
constexpr int nobody_listens = 8;
constexpr int peer_refused = 28;

struct Address {
  static Address of(const sockaddr* address) {
    if (address->sa_family == AF_INET6) {
      const auto& six = *reinterpret_cast<const sockaddr_in6*>(address);
      const u32 other = IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr) ? INADDR_ANY : INADDR_NONE;
      return {IN6_IS_ADDR_LOOPBACK(&six.sin6_addr) ? INADDR_LOOPBACK : other, six.sin6_port};
    }
    const auto& four = *reinterpret_cast<const sockaddr_in*>(address);
    return {ntohl(four.sin_addr.s_addr), four.sin_port};
  }

  bool is_loopback() const { return host >> 24 == IN_LOOPBACKNET; }
  bool meets(const Address& other) const {
    return port != 0 && port == other.port &&
           (host == other.host || host == INADDR_ANY || other.host == INADDR_ANY);
  }
  Card* card() const {
    constexpr u32 first_host = 0xc0000201;  // 192.0.2.1
    const size_t index = is_loopback() ? 0 : host - first_host;
    return index < world().cards.size() ? world().cards[index].get() : nullptr;
  }

  u32 host = 0;
  u16 port = 0;
};

struct Id : rdma_cm_id {
  enum class State : u8 {
    idle,
    bound,
    listening,
    found,
    routed,
    asking,
    asked,
    answered,
    accepted,
    open,
    closed
  };

  bool is_linked() const { return state >= State::asking && state != State::closed; }

  State state = State::idle;
  Address address;        // ours once bound, or else the peer's
  ibv_context library{};  // stands for librdmacm's own context, and is good only for the device's name
  Id* peer = nullptr;
  rdma_conn_param heard{};
  std::multiset<std::thread::id> holders;  // of its events
};

struct Event : rdma_cm_event {
  Id& owner() const { return *static_cast<Id*>(listen_id != nullptr ? listen_id : id); }

  std::array<u8, reply_bytes> private_data{};
};

struct Queue : rdma_event_channel {
  std::deque<std::unique_ptr<Event>> events;
  int users = 0;
};

struct Manager {
  std::set<Id*> ids;
  std::condition_variable acknowledged;
};

Manager& manager() {
  static Manager& only = *new Manager;
  return only;
}

int fail(int error) {
  errno = error;
  return -1;
}

Event& announce(Id& id, rdma_cm_event_type type, int status = 0) {
  Event& event = *static_cast<Queue*>(id.channel)->events.emplace_back(std::make_unique<Event>());
  event.id = &id;
  event.event = type;
  event.status = status;
  eventfd_write(id.channel->fd, 1);
  return event;
}

// The limits on READs change places on the way, and the private data is padded.
Event& deliver(Id& id, rdma_cm_event_type type, const rdma_conn_param& said, u8 padded_bytes) {
  Event& event = announce(id, type);
  id.heard = said;
  std::swap(id.heard.initiator_depth, id.heard.responder_resources);
  std::copy_n(static_cast<const u8*>(said.private_data), said.private_data_len, event.private_data.begin());
  event.param.conn = id.heard;
  event.param.conn.private_data = event.private_data.data();
  event.param.conn.private_data_len = padded_bytes;
  return event;
}

Id& create(rdma_event_channel* channel) {
  Id& id = **manager().ids.insert(make<Id>()).first;
  id.channel = channel;
  ++static_cast<Queue*>(channel)->users;
  return id;
}

void attach(Id& id, Card* card) {
  id.library.device = card;
  id.verbs = &id.library;
}

bool is_within_limits(const Id& id, const rdma_conn_param& offer, u8 most_private_bytes) {
  const Nic& nic = card_of(id.verbs).nic;
  return offer.private_data_len <= most_private_bytes && offer.initiator_depth <= nic.reads_sent &&
         offer.responder_resources <= nic.reads_served;
}

// Neither end's queue pair is touched.
void hang_up(Id& id) {
  if (!id.is_linked()) return;
  const bool was_open = id.state == Id::State::open;
  announce(*id.peer, was_open ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_REJECTED,
           was_open ? 0 : peer_refused);
  id.state = id.peer->state = Id::State::closed;
}

// Drops the events that nobody has taken. Returns the ids that only those had named.
std::vector<Id*> release(Id& id) {
  hang_up(id);
  auto& queue = *static_cast<Queue*>(id.channel);
  std::vector<Id*> orphans;
  std::erase_if(queue.events, [&](const std::unique_ptr<Event>& event) {
    if (&event->owner() != &id) return false;
    if (event->listen_id != nullptr) orphans.push_back(static_cast<Id*>(event->id));
    eventfd_t one = 0;
    eventfd_read(queue.fd, &one);
    return true;
  });
  --queue.users;
  manager().ids.erase(&id);
  unmake(&id);
  return orphans;
}

}  // namespace

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  const auto locked = lock_world();
  if (world().cards.empty()) return refuse(ENODEV);
  auto* queue = make<Queue>();
  queue->fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
  return queue;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const auto locked = lock_world();
  auto* queue = static_cast<Queue*>(channel);
  if (queue->users != 0) {
    violation("an event channel was destroyed before its ids");
    return;
  }
  close(queue->fd);
  unmake(queue);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* /*context*/, rdma_port_space ps) {
  const auto locked = lock_world();
  if (channel == nullptr || ps != RDMA_PS_TCP) return fail(EINVAL);
  *id = &create(channel);
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.holders.contains(std::this_thread::get_id()))
    return fail(violation("an id was destroyed by the thread that holds its event, which would hang"));
  manager().acknowledged.wait(locked, [&] { return ours.holders.empty(); });
  for (Id* orphan : release(ours)) release(*orphan);
  return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const auto locked = lock_world();
  auto& queue = *static_cast<Queue*>(channel);
  if ((fcntl(queue.fd, F_GETFL) & O_NONBLOCK) == 0)
    violation("a blocking event channel can miss any deadline");
  if (queue.events.empty()) return fail(EAGAIN);
  eventfd_t one = 0;
  eventfd_read(queue.fd, &one);
  queue.events.front()->owner().holders.insert(std::this_thread::get_id());
  *event = queue.events.front().release();
  queue.events.pop_front();
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const auto locked = lock_world();
  const std::unique_ptr<Event> ours(static_cast<Event*>(event));
  ours->owner().holders.erase(ours->owner().holders.begin());
  manager().acknowledged.notify_all();
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  const Address address = Address::of(addr);
  if (ours.state != Id::State::idle) return fail(EINVAL);
  for (const Id* other : manager().ids) {
    if (other->state <= Id::State::listening && other->address.meets(address)) return fail(EADDRINUSE);
  }
  if (address.host != INADDR_ANY && !address.is_loopback()) {  // those two have no device yet
    if (address.card() == nullptr) return fail(ENODEV);
    attach(ours, address.card());
  }
  ours.address = address;
  ours.state = Id::State::bound;
  return 0;
}

int rdma_listen(rdma_cm_id* id, int /*backlog*/) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::bound) return fail(EINVAL);
  ours.state = Id::State::listening;
  return 0;
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* /*src_addr*/, sockaddr* dst_addr, int timeout_ms) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::idle || timeout_ms <= 0) return fail(EINVAL);
  const Address address = Address::of(dst_addr);
  if (address.card() == nullptr) {
    announce(ours, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
    return 0;
  }
  ours.address = address;
  ours.state = Id::State::found;
  attach(ours, address.card());
  announce(ours, RDMA_CM_EVENT_ADDR_RESOLVED);
  return 0;
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::found || timeout_ms <= 0) return fail(EINVAL);
  ours.state = Id::State::routed;
  announce(ours, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::routed || !is_within_limits(ours, *conn_param, request_bytes))
    return fail(EINVAL);
  const auto listener = std::ranges::find_if(manager().ids, [&](const Id* other) {
    return other->state == Id::State::listening && other->address.meets(ours.address);
  });
  if (listener == manager().ids.end()) {
    ours.state = Id::State::closed;
    announce(ours, RDMA_CM_EVENT_REJECTED, nobody_listens);
    return 0;
  }
  Id& theirs = create((*listener)->channel);
  attach(theirs, ours.address.card());
  ours.state = Id::State::asking;
  theirs.state = Id::State::asked;
  ours.peer = &theirs;
  theirs.peer = &ours;
  deliver(theirs, RDMA_CM_EVENT_CONNECT_REQUEST, *conn_param, request_bytes).listen_id = *listener;
  return 0;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::asked || !is_within_limits(ours, *conn_param, reply_bytes) ||
      conn_param->initiator_depth > ours.heard.initiator_depth) {
    return fail(EINVAL);
  }
  ours.state = Id::State::accepted;
  ours.peer->state = Id::State::answered;
  deliver(*ours.peer, RDMA_CM_EVENT_CONNECT_RESPONSE, *conn_param, reply_bytes);
  return 0;
}

int rdma_reject(rdma_cm_id* id, const void* /*private_data*/, uint8_t /*private_data_len*/) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::asked) return fail(EINVAL);
  hang_up(ours);
  return 0;
}

int rdma_establish(rdma_cm_id* id) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::answered) return fail(EINVAL);
  ours.state = ours.peer->state = Id::State::open;
  announce(*ours.peer, RDMA_CM_EVENT_ESTABLISHED);
  return 0;
}

int rdma_disconnect(rdma_cm_id* id) {
  const auto locked = lock_world();
  Id& ours = *static_cast<Id*>(id);
  if (ours.state != Id::State::open) return ours.state == Id::State::closed ? 0 : fail(EINVAL);
  hang_up(ours);
  announce(ours, RDMA_CM_EVENT_DISCONNECTED);
  return 0;
}

// Like the kernel's, these attributes let the peer write.
int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  const auto locked = lock_world();
  const Id& ours = *static_cast<Id*>(id);
  const ibv_qp_state state = qp_attr->qp_state;
  const bool knows_peer = ours.is_linked() && ours.state != Id::State::asking;
  if (ours.verbs == nullptr || (state != IBV_QPS_INIT && !knows_peer)) return fail(EINVAL);
  *qp_attr = {};
  qp_attr->qp_state = state;
  qp_attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  qp_attr->port_num = qp_attr->ah_attr.port_num = qp_attr->ah_attr.is_global = 1;
  qp_attr->path_mtu = IBV_MTU_1024;
  qp_attr->dest_qp_num = ours.heard.qp_num;
  qp_attr->max_rd_atomic = ours.heard.initiator_depth;
  qp_attr->max_dest_rd_atomic = ours.heard.responder_resources;
  *qp_attr_mask = mask_required_for(state);
  return 0;
}

}  // extern "C"
}  // namespace farseal::fake_rdma
