// Listens on TCP, and gives each caller a thread.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <thread>

#include "base/posix/flag.h"
#include "base/posix/socket.h"
#include "fabric/wire/node_address.h"

namespace farseal::handoff {

// From tcp://HOST:PORT. Throws.
std::vector<posix::SocketAddress> resolve_tcp(const std::string& url);

class Server {
 public:
  // `cancel` becomes readable when the server ends. What it throws costs only that caller.
  using Serve = std::function<void(posix::Descriptor socket, int cancel)>;

  // Port 0 takes a free one. Throws.
  Server(const std::string& url, Serve serve);
  ~Server();

  const std::string& url() const { return url_; }

 private:
  struct Caller {
    std::atomic<bool> is_done{false};
    std::thread thread;
  };

  void accept_callers();

  Serve serve_;
  posix::Descriptor listener_;
  std::string url_;
  posix::Flag stopping_;
  std::list<Caller> callers_;
  std::thread acceptor_;
};

}  // namespace farseal::handoff
