#include "fabric/cluster/resolver.h"

#include <arpa/inet.h>

#include <future>

#include "base/posix/flag.h"
#include "base/posix/threads.h"

namespace farseal::fabric {

struct Resolver::Lookup {
  std::packaged_task<std::vector<posix::SocketAddress>()> task;
  posix::Flag done;
};

std::vector<posix::SocketAddress> Resolver::resolve(const std::string& host, u16 port,
                                                    const posix::Deadline& deadline) {
  in6_addr unused{};
  if (inet_pton(AF_INET, host.c_str(), &unused) == 1 || inet_pton(AF_INET6, host.c_str(), &unused) == 1)
    return posix::resolve(host, port);
  if (lookup_ == nullptr) {
    const auto lookup = std::make_shared<Lookup>();
    lookup->task = decltype(Lookup::task)([host, port] { return posix::resolve(host, port); });
    posix::start_quiet_thread("farseal-resolve", [lookup] {
      lookup->task();
      lookup->done.raise();
    }).detach();
    lookup_ = lookup;
  }
  try {
    deadline.wait_for(lookup_->done.descriptor(), POLLIN);
  } catch (const std::runtime_error&) {
    posix::fail("cannot resolve ", host, ": no name server has answered");
  }
  return std::exchange(lookup_, nullptr)->task.get_future().get();
}

}  // namespace farseal::fabric
