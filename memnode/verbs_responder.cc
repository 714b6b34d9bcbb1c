// rdma:// for a memory node. Once a connection is made and its windows are bound, the NIC serves it alone.
#include <map>
#include <mutex>

#include "base/posix/flag.h"
#include "base/posix/threads.h"
#include "fabric/verbs/connection.h"
#include "memnode/node_log.h"
#include "memnode/verbs_windows.h"

namespace farseal::memnode {
namespace {

using verbs::ConnectionId;
using verbs::QueuePair;

constexpr int backlog = 1024;
constexpr u64 pause_after_error_ns = 100'000'000;

// A device, and the one protection domain of all the sessions that have chunks on it.
class Card {
 public:
  Card(const std::string& name, std::span<u8> memory)
      : device(name, verbs::Device::Interface::verbs), pool(memory) {}

  // Call it before any session can come: pinning a large pool takes longer than a tenant waits.
  // Returns why the device can give only grants, or nothing. Throws if it could not pin those either.
  std::string register_pool() {
    if (!needs_pool_region()) return "";
    try {
      pool_region_ = verbs::register_for_windows(common.get(), pool, 0);
      return "";
    } catch (const std::runtime_error& error) {
      verbs::register_for_windows(common.get(), pool.first(page_bytes), 0);
      return no_region_because_ = error.what();
    }
  }

  void require_chunks() const {
    if (!device.has_type_2_windows()) posix::fail(device.name(), " has no type-2 memory windows");
    if (needs_pool_region() && !pool_region_) posix::fail(device.name(), ": ", no_region_because_);
  }

  // Null if each chunk gets a region of its own.
  ibv_mr* pool_region() const { return pool_region_.get(); }

  const verbs::Device device;
  const verbs::ProtectionDomain common = device.create_domain();
  const std::span<u8> pool;

 private:
  // Soft-RoCE checks an access against the window's region, but not against the window's own bounds.
  bool needs_pool_region() const { return device.has_type_2_windows() && !device.is_soft_roce(); }

  verbs::Region pool_region_;
  std::string no_region_because_ = "it was not there when the node started; start the node again";
};

class VerbsConnection;

// A region's key works on every queue pair of its protection domain, so a session with grants has a domain of
// its own. A type-2 window's works on one queue pair.
class VerbsDomain final : public Domain, public Binder {
 public:
  explicit VerbsDomain(Card& card) : card_(card), own_(card.device.create_domain()) {}

  bool has_chains() const override { return false; }

  fabric::Remote expose(std::span<u8> memory) override {
    if (!own_) posix::fail("on RDMA, a session that has chunks can have no grants");
    // The tenant need not learn where our memory lies, but the NIC can use huge pages only if the low bits
    // agree.
    const u64 address = reinterpret_cast<u64>(memory.data()) % gib;
    return {address, grants_.emplace_back(verbs::register_remote(get(), memory, address))->rkey};
  }

  Binder& open_chunks(Tenure* /*tenure*/) override {
    if (!grants_.empty()) posix::fail("on RDMA, a session that has grants can have no chunks");
    card_.require_chunks();
    own_.reset();
    return *this;
  }

  u32 admit(const Lease& /*lease*/) override { return 0; }
  u32 key_for(const Lease& lease, u32 channel) override;
  void revoke(wire::Handle handle) override;

  const verbs::Device& device() const { return card_.device; }
  ibv_pd* get() const { return own_ ? own_.get() : card_.common.get(); }

  std::array<VerbsConnection*, wire::channels_with_management> connections{};

 private:
  Card& card_;
  verbs::ProtectionDomain own_;
  std::vector<verbs::Region> grants_;
  std::map<wire::Handle, verbs::Region> chunk_regions_;
};

// The listener's thread hears of a connection's end, while any thread may be destroying that connection.
class OpenConnections {
 public:
  void add(rdma_cm_id* id, VerbsConnection& connection) {
    const std::lock_guard locked(mutex_);
    connections_[id] = &connection;
  }

  void remove(rdma_cm_id* id) {
    const std::lock_guard locked(mutex_);
    connections_.erase(id);
  }

  void end(rdma_cm_id* id);

 private:
  std::mutex mutex_;
  std::map<rdma_cm_id*, VerbsConnection*> connections_;
};

class VerbsConnection final : public DataConnection {
 public:
  VerbsConnection(OpenConnections& open, VerbsConnection*& place, ConnectionId id, QueuePair queue_pair)
      : open_(open), place_(place), id_(std::move(id)), queue_pair_(std::move(queue_pair)) {
    open_.add(id_.get(), *this);
    place_ = this;
  }
  ~VerbsConnection() override {
    open_.remove(id_.get());
    if (place_ == this) place_ = nullptr;
  }

  void stop() {
    const std::lock_guard locked(mutex_);
    queue_pair_.stop();
  }
  u32 bind(const Lease& lease, ibv_mr& region) {
    const std::lock_guard locked(mutex_);
    return windows_.bind(lease, region);
  }
  void unbind(wire::Handle handle) {
    const std::lock_guard locked(mutex_);
    windows_.unbind(handle);
  }

 private:
  OpenConnections& open_;
  VerbsConnection*& place_;
  ConnectionId id_;
  std::mutex mutex_;
  QueuePair queue_pair_;
  BoundWindows windows_{queue_pair_};
};

void OpenConnections::end(rdma_cm_id* id) {
  const std::lock_guard locked(mutex_);
  if (const auto found = connections_.extract(id)) {
    found.mapped()->stop();
    rdma_disconnect(id);  // the reply that the peer waits for; it fails harmlessly if none is due
  }
}

u32 VerbsDomain::key_for(const Lease& lease, u32 channel) {
  if (connections[channel] == nullptr)
    posix::fail("cannot bind a memory window: its channel has no connection");
  if (ibv_mr* whole = card_.pool_region()) return connections[channel]->bind(lease, *whole);
  verbs::Region& region = chunk_regions_[lease.handle];
  if (!region)
    region =
        verbs::register_for_windows(get(), card_.pool.subspan(lease.address, lease.bytes), lease.address);
  return connections[channel]->bind(lease, *region);
}

void VerbsDomain::revoke(wire::Handle handle) {
  for (VerbsConnection* connection : connections) {
    if (connection != nullptr) connection->unbind(handle);
  }
  chunk_regions_.erase(handle);
}

std::string peer_of(rdma_cm_id& id) {
  posix::SocketAddress address;
  address.storage = id.route.addr.dst_storage;
  return address.host();
}

class Listener final : public VerbsResponder {
 public:
  Listener(const posix::SocketAddress& address, std::span<u8> pool, Gate& gate) : pool_(pool), gate_(gate) {
    verbs::device_names();  // a wildcard address would bind with no device at all
    posix::SocketAddress local = verbs::unmapped(address);
    if (rdma_bind_addr(id_.get(), local.get()) != 0 || rdma_listen(id_.get(), backlog) != 0) {
      const int error = errno;
      posix::fail("cannot listen for RDMA on ", local.host(), " port ", local.port(), ": ",
                  error == ENODEV || error == EADDRNOTAVAIL
                      ? "no RDMA device has that address (see `rdma link`)"
                      : std::strerror(error));
    }
    open_cards(local);
    register_pool();
    thread_ = posix::start_quiet_thread("farseal-rdma", [this] { serve(); });
  }

  ~Listener() override {
    stopping_.raise();
    thread_.join();
  }

  std::unique_ptr<Domain> open_domain(const posix::SocketAddress& local_address) override {
    return std::make_unique<VerbsDomain>(card_named(verbs::device_name_at(local_address)));
  }

 private:
  Card& card_named(const std::string& name) {
    const std::lock_guard locked(cards_mutex_);
    return cards_.try_emplace(name, name, pool_).first->second;
  }

  void open_cards(const posix::SocketAddress& local) {
    if (local.is_loopback()) {
      verbs::require_loopback_route(local);
      card_named(verbs::device_name_at(local));
    } else if (id_->verbs != nullptr) {
      card_named(verbs::device_name_of(*id_));
    } else {
      open_every_card();
    }
  }

  // Even one whose port is down, since it may come up while the node serves.
  void open_every_card() {
    std::string troubles;
    for (const std::string& name : verbs::device_names()) {
      try {
        card_named(name);
      } catch (const std::runtime_error& error) {
        troubles.append(troubles.empty() ? "" : "; ").append(error.what());
      }
    }
    if (cards_.empty()) posix::fail("no RDMA device can be used: ", troubles);
    if (!troubles.empty()) log("not every RDMA device can be used: ", troubles);
  }

  void register_pool() {
    const char* several =
        ". On a wildcard address each device locks the whole pool; to use only one, listen on its address";
    for (auto& [name, card] : cards_) {
      try {
        if (const std::string trouble = card.register_pool(); !trouble.empty())
          log(name, " will give grants, and no chunks: ", trouble, cards_.size() > 1 ? several : "");
      } catch (const std::runtime_error& error) {
        posix::fail(name, " cannot serve the pool: ", error.what());
      }
    }
  }

  void serve() {
    const posix::Deadline until_stopped(posix::forever, stopping_.descriptor());
    for (;;) {
      try {
        until_stopped.wait_for(events_.descriptor(), POLLIN);
        if (verbs::Event event = events_.take()) handle(*event);
      } catch (const std::exception& error) {
        if (stopping_.wait(pause_after_error_ns)) return;
        log(error.what());
      }
    }
  }

  // An id cannot be destroyed while we hold its event. A request's event is held against the listener.
  void handle(const rdma_cm_event& event) {
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      consider(ConnectionId(event.id), event.param.conn);
    } else if (event.id == id_.get()) {
      if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) log("the RDMA device was removed");
    } else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
      open_.end(event.id);
    }
  }

  void consider(ConnectionId id, const rdma_conn_param& offer) {
    if (const std::optional<wire::Ticket> ticket = verbs::message_in<wire::Ticket>(offer)) {
      gate_.admit(*ticket, wire::Fabric::rdma, peer_of(*id), [&](Domain& domain, const wire::Block& answer) {
        return accept(id, offer, static_cast<VerbsDomain&>(domain), ticket->attach.channel, answer);
      });
    }
    if (id != nullptr) rdma_reject(id.get(), nullptr, 0);
  }

  // Takes the id only if it succeeds.
  std::unique_ptr<DataConnection> accept(ConnectionId& id, const rdma_conn_param& offer, VerbsDomain& domain,
                                         u32 channel, const wire::Block& answer) {
    if (const std::string name = verbs::device_name_of(*id); name != domain.device().name()) {
      posix::fail("a tenant's RDMA connection came in on ", name, ", but its control connection on ",
                  domain.device().name());
    }
    QueuePair queue_pair(domain.get(), QueuePair::Role::responder);
    rdma_conn_param reply{};
    reply.private_data = answer.data();
    reply.private_data_len = sizeof(answer);
    reply.responder_resources = std::min(offer.responder_resources, domain.device().most_reads_served());
    reply.qp_num = queue_pair.number();
    queue_pair.connect(verbs::path_of(*id), reply.responder_resources);
    posix::checked(rdma_accept(id.get(), &reply), "accept an RDMA connection");
    return std::make_unique<VerbsConnection>(open_, domain.connections[channel], std::move(id),
                                             std::move(queue_pair));
  }

  std::span<u8> pool_;
  Gate& gate_;
  verbs::EventQueue events_;
  ConnectionId id_ = events_.create_id();
  OpenConnections open_;

  std::mutex cards_mutex_;
  std::map<std::string, Card> cards_;

  posix::Flag stopping_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<VerbsResponder> VerbsResponder::listen(const posix::SocketAddress& address,
                                                       std::span<u8> pool, Gate& gate) {
  return std::make_unique<Listener>(address, pool, gate);
}

}  // namespace farseal::memnode
