// A memory node on the network. It serves from construction to destruction, on threads of its own.
#pragma once

#include <list>
#include <thread>

#include "fabric/etcd/pool.h"
#include "memnode/session_server.h"

namespace farseal::memnode {

class Daemon {
 public:
  struct Settings {
    std::string listen;  // port 0 picks a free one
    u64 bytes = 0;
    std::string backing{};
    std::string tenants{};  // the file; without one, only loopback is served
    u64 abandon_after_ns = 120'000'000'000;
  };

  // Throws.
  explicit Daemon(const Settings& settings);
  ~Daemon();

  std::string url() const { return address_.url(); }
  // Lists the node in a pool, as `advertised` or else as url(), until it drains or ends. Throws.
  void announce(const std::string& pool_url, const std::string& advertised);

  void drain() {
    session_server_.drain();
    if (announcement_) announcement_->hurry();
  }
  const SessionServer::Counts& counts() const { return session_server_.counts(); }
  const Store& store() const { return session_server_.store(); }
  std::string status_json();
  // Each session's tenant, and how its move off the node is going.
  std::string sessions_json();
  // Puts these tenants in force, and lists what that changed. Only for a node that has a tenants file.
  std::vector<Ledger::Change> set_tenants(const std::vector<fabric::Credential>& tenants) {
    return session_server_.set_tenants(tenants);
  }

 private:
  struct Visitor {
    posix::Descriptor socket;
    bool known = false;
    bool done = false;
    std::thread thread{};
  };

  void accept_visitors();
  void receive(posix::Descriptor socket);
  void make_room();

  fabric::NodeAddress address_;
  posix::SocketAddress bound_;
  std::vector<fabric::Credential> tenants_;
  posix::Descriptor listener_;  // before the pool, so that a taken port spoils no backing file
  PoolMemory pool_;
  Ledger ledger_;
  SessionServer session_server_;
  std::unique_ptr<VerbsResponder> verbs_;
  std::unique_ptr<pool::Task> announcement_;

  posix::Flag stopping_;
  std::mutex mutex_;
  std::list<Visitor> visitors_;
  std::thread acceptor_;
};

}  // namespace farseal::memnode
