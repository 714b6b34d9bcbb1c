// rdma:// for a memory node. Once a connection is made, the NIC serves it and our CPU has no part in it.
#include <map>
#include <mutex>

#include "fabric/verbs/connection.h"
#include "memnode/responder.h"
#include "posix/flag.h"
#include "posix/log.h"
#include "posix/threads.h"

namespace farseal::memnode {
namespace {

using verbs::ConnectionId;
using verbs::QueuePair;

constexpr int backlog = 1024;
constexpr u64 pause_after_error_ns = 100'000'000;

// A key works only on queue pairs of its own protection domain, which is what keeps tenants apart.
class VerbsDomain final : public Domain {
 public:
  explicit VerbsDomain(const verbs::Device& device) : device_(device), domain_(device.create_domain()) {}

  fabric::Remote expose(std::span<u8> memory) override {
    // The tenant need not learn where our memory lies, but the NIC can use huge pages only if the low bits
    // agree.
    const u64 address = reinterpret_cast<u64>(memory.data()) % gib;
    verbs::Region region = verbs::register_remote(domain_.get(), memory, address);
    const std::lock_guard locked(mutex_);
    return {address, regions_.emplace_back(std::move(region))->rkey};
  }

  const verbs::Device& device() const { return device_; }
  ibv_pd* get() const { return domain_.get(); }

 private:
  const verbs::Device& device_;
  verbs::ProtectionDomain domain_;
  std::mutex mutex_;
  std::vector<verbs::Region> regions_;
};

// The listener's thread hears of a connection's end, while any thread may be destroying that connection.
class OpenConnections {
 public:
  void add(rdma_cm_id* id, QueuePair& queue_pair) {
    const std::lock_guard locked(mutex_);
    queue_pairs_[id] = &queue_pair;
  }

  void remove(rdma_cm_id* id) {
    const std::lock_guard locked(mutex_);
    queue_pairs_.erase(id);
  }

  void end(rdma_cm_id* id) {
    const std::lock_guard locked(mutex_);
    if (const auto found = queue_pairs_.extract(id)) {
      found.mapped()->stop();
      rdma_disconnect(id);  // the reply that the peer waits for; it fails harmlessly if none is due
    }
  }

 private:
  std::mutex mutex_;
  std::map<rdma_cm_id*, QueuePair*> queue_pairs_;
};

class VerbsConnection final : public DataConnection {
 public:
  VerbsConnection(OpenConnections& open, ConnectionId id, QueuePair queue_pair)
      : open_(open), id_(std::move(id)), queue_pair_(std::move(queue_pair)) {
    open_.add(id_.get(), queue_pair_);
  }
  ~VerbsConnection() override { open_.remove(id_.get()); }

 private:
  OpenConnections& open_;
  ConnectionId id_;
  QueuePair queue_pair_;
};

class Listener final : public VerbsResponder {
 public:
  Listener(const posix::SocketAddress& address, Gate& gate) : gate_(gate) {
    verbs::device_names();  // a wildcard address would bind with no device at all
    posix::SocketAddress local = verbs::unmapped(address);
    if (rdma_bind_addr(id_.get(), local.get()) != 0 || rdma_listen(id_.get(), backlog) != 0) {
      const int error = errno;
      posix::fail("cannot listen for RDMA on ", local.host(), " port ", local.port(), ": ",
                  error == ENODEV || error == EADDRNOTAVAIL
                      ? "no RDMA device has that address (see `rdma link`)"
                      : std::strerror(error));
    }
    if (local.is_loopback()) verbs::require_loopback_route(local);
    if (id_->verbs != nullptr) device_named(verbs::device_name_of(*id_));  // to fail now if we cannot use it
    thread_ = posix::start_quiet_thread("farseal-rdma", [this] { serve(); });
  }

  ~Listener() override {
    stopping_.raise();
    thread_.join();
  }

  std::unique_ptr<Domain> open_domain(const posix::SocketAddress& local_address) override {
    return std::make_unique<VerbsDomain>(device_named(verbs::device_name_at(local_address)));
  }

 private:
  const verbs::Device& device_named(const std::string& name) {
    const std::lock_guard locked(devices_mutex_);
    return devices_.try_emplace(name, name, verbs::Device::Interface::verbs).first->second;
  }

  void serve() {
    const posix::Deadline until_stopped(posix::forever, stopping_.descriptor());
    for (;;) {
      try {
        until_stopped.wait_for(events_.descriptor(), POLLIN);
        if (verbs::Event event = events_.take()) handle(*event);
      } catch (const std::exception& error) {
        if (stopping_.wait(pause_after_error_ns)) return;
        posix::log(error.what());
      }
    }
  }

  // An id cannot be destroyed while we hold its event. A request's event is held against the listener.
  void handle(const rdma_cm_event& event) {
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      consider(ConnectionId(event.id), event.param.conn);
    } else if (event.id == id_.get()) {
      if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) posix::log("the RDMA device was removed");
    } else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
      open_.end(event.id);
    }
  }

  void consider(ConnectionId id, const rdma_conn_param& offer) {
    if (const std::optional<wire::Ticket> ticket = verbs::message_in<wire::Ticket>(offer)) {
      gate_.admit(*ticket, wire::Fabric::rdma, [&](Domain& domain, const wire::Block& answer) {
        return accept(id, offer, static_cast<VerbsDomain&>(domain), answer);
      });
    }
    if (id != nullptr) rdma_reject(id.get(), nullptr, 0);
  }

  // Takes the id only if it succeeds.
  std::unique_ptr<DataConnection> accept(ConnectionId& id, const rdma_conn_param& offer,
                                         const VerbsDomain& domain, const wire::Block& answer) {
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
    return std::make_unique<VerbsConnection>(open_, std::move(id), std::move(queue_pair));
  }

  Gate& gate_;
  verbs::EventQueue events_;
  ConnectionId id_ = events_.create_id();
  OpenConnections open_;

  std::mutex devices_mutex_;
  std::map<std::string, verbs::Device> devices_;

  posix::Flag stopping_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<VerbsResponder> VerbsResponder::listen(const posix::SocketAddress& address, Gate& gate) {
  return std::make_unique<Listener>(address, gate);
}

}  // namespace farseal::memnode
