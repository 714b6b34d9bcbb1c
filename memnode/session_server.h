// The node's control plane: authenticates tenants, keeps their sessions, and admits their data connections.
#pragma once

#include "base/posix/flag.h"
#include "fabric/wire/node_address.h"
#include "memnode/tenancy.h"

namespace farseal::memnode {

class SessionServer final : public Gate {
 public:
  struct Counts {
    std::atomic<u64> sessions{0};
    std::atomic<u64> resumed{0};
    std::atomic<u64> abandoned{0};
    std::atomic<u64> revoked{0};
    std::atomic<u64> refused{0};
    std::atomic<u64> bad_messages{0};
  };

  // A session ends once its tenant's machine has been silent for `abandon_after_ns`.
  SessionServer(PoolMemory& pool, Ledger& ledger, u64 abandon_after_ns);
  // Enables RDMA sessions. Call this before the first connection is served.
  void offer_rdma(VerbsResponder& verbs) { verbs_ = &verbs; }

  // Runs one accepted connection to its end, whatever the peer sends. Calls `on_known` if the connection
  // proves to be a tenant's control connection.
  void serve(const posix::Descriptor& socket, const std::function<void()>& on_known);
  bool admit(const wire::Ticket& ticket, wire::Fabric fabric, const std::string& host,
             const Accept& accept) override;

  // Changes the ledger's tenants, and ends the sessions of those that are revoked.
  std::vector<Ledger::Change> set_tenants(const std::vector<fabric::Credential>& tenants);
  std::vector<std::shared_ptr<Tenancy>> sessions();

  // Takes no new sessions, and asks the tenants to move their memory elsewhere.
  void drain() { draining_ = true; }
  bool draining() const { return draining_; }
  // Makes every serve() return soon.
  void close();

  const Counts& counts() const { return counts_; }
  const Store& store() const { return store_; }

 private:
  struct Connection;

  void attach_data(const Connection& connection, const wire::Message& attach);
  bool authenticate(Connection& connection);
  std::optional<wire::Reason> join(Connection& connection);
  std::optional<wire::Reason> open_session(Connection& connection);
  // Returns when the tenant leaves.
  void answer_until_leave(Connection& connection);
  wire::Message answer(Connection& connection, const wire::Message& request);
  wire::Chunk answer_chunk_request(Connection& connection, const wire::Message& request);
  void refuse(Connection& connection, wire::Reason reason, const char* why = nullptr);
  void end_connection(Connection& connection, bool left);
  std::shared_ptr<Tenancy> find(u64 session);

  Store store_;
  Ledger& ledger_;
  u64 abandon_after_ns_;
  u64 identity_;
  VerbsResponder* verbs_ = nullptr;
  std::atomic<bool> draining_{false};
  std::atomic<Tenancy::Turn> last_turn_{0};
  Counts counts_;
  posix::Flag closing_;

  std::mutex mutex_;
  std::map<u64, std::shared_ptr<Tenancy>> sessions_;
};

}  // namespace farseal::memnode
