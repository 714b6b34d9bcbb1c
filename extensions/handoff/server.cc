#include "extensions/handoff/server.h"

#include <memory>

#include "base/posix/threads.h"

namespace farseal::handoff {
namespace {

constexpr size_t most_callers = 256;  // the rest wait in the backlog
constexpr u64 pause_ns = 10'000'000;

}  // namespace

std::vector<posix::SocketAddress> resolve_tcp(const std::string& url) {
  if (url.starts_with("rdma") || url.find("://") == std::string::npos)
    posix::fail("'", url, "' is not tcp://HOST:PORT");
  const fabric::NodeAddress address = fabric::NodeAddress::parse(url);
  return posix::resolve(address.host, address.port);
}

Server::Server(const std::string& url, Serve serve)
    : serve_(std::move(serve)), listener_(posix::listen_tcp(resolve_tcp(url).front())) {
  fabric::NodeAddress address = fabric::NodeAddress::parse(url);
  address.port = posix::SocketAddress::of_this_end(listener_.get()).port();
  url_ = address.url();
  acceptor_ = posix::start_quiet_thread("farseal-accept", [this] { accept_callers(); });
}

Server::~Server() {
  stopping_.raise();
  acceptor_.join();
  for (Caller& caller : callers_) caller.thread.join();
}

void Server::accept_callers() {
  std::array<pollfd, 2> watched{{{listener_.get(), POLLIN, 0}, {stopping_.descriptor(), POLLIN, 0}}};
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[1].revents == 0) {
    callers_.remove_if([](Caller& caller) {
      const bool is_done = caller.is_done;
      if (is_done) caller.thread.join();
      return is_done;
    });
    auto socket = std::make_shared<posix::Descriptor>();
    if (callers_.size() < most_callers) *socket = posix::accept_tcp(listener_.get());
    if (socket->get() < 0) {
      stopping_.wait(pause_ns);
      continue;
    }
    Caller& caller = callers_.emplace_back();
    try {
      caller.thread = posix::start_quiet_thread("farseal-caller", [this, &caller, socket] {
        posix::or_error(false, [&] {
          serve_(std::move(*socket), stopping_.descriptor());
          return true;
        });
        caller.is_done = true;
      });
    } catch (const std::system_error&) {
      callers_.pop_back();
    }
  }
}

}  // namespace farseal::handoff
