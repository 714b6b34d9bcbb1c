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

// Resolves a URL of the form tcp://HOST:PORT. Throws on failure.
std::vector<posix::SocketAddress> resolve_tcp(const std::string& url);

class Server {
 public:
  // Serves one connection; an exception ends only that one. `cancel` becomes readable when the server stops.
  using Serve = std::function<void(posix::Descriptor socket, int cancel)>;

  // Port 0 picks a free port. Throws on failure.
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
