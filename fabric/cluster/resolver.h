#pragma once

#include <memory>

#include "base/posix/socket.h"

namespace farseal::fabric {

// Looks up one host name within a deadline. getaddrinfo() has none, so a silent name server would hold up a
// program's start and its end.
class Resolver {
 public:
  // Throws. A look-up that outlasts the deadline goes on, and the next call waits for the same one.
  std::vector<posix::SocketAddress> resolve(const std::string& host, u16 port,
                                            const posix::Deadline& deadline);

 private:
  struct Lookup;
  std::shared_ptr<Lookup> lookup_;
};

}  // namespace farseal::fabric
