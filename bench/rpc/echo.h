// Echo servers and their closed-loop clients, for each transport. Both ends spin, each on its own core.
#pragma once

#include <functional>
#include <memory>

#include "extensions/smt/station.h"

namespace farseal::bench {

struct Load {
  size_t bytes = kib;
  size_t in_flight = 64;
  bool encrypted = true;
  bool lossy = false;      // each end's socket drops 1% of the packets that come
  bool pipelined = false;  // streams: all on one connection
  bool offloaded = false;  // messages: the software RNIC seals
};

class EchoServer {
 public:
  virtual ~EchoServer() = default;
  // Does what can be done without waiting.
  virtual void poll() = 0;
  virtual std::string url() const = 0;
};

class EchoClient {
 public:
  virtual ~EchoClient() = default;
  // Keeps the load's RPCs in flight for that time, and then lets them finish. Adds each one's latency. Every
  // reply is checked.
  virtual void run(u64 duration_ns, std::vector<u64>& latencies_ns) = 0;
};

// `certificates` is a folder with server.pem and client.pem.
std::unique_ptr<EchoServer> serve_messages(const Load& load, const std::string& certificates);
std::unique_ptr<EchoClient> call_with_messages(const Load& load, const std::string& certificates,
                                               const std::string& url);
std::unique_ptr<EchoServer> serve_streams(const Load& load, const std::string& certificates);
std::unique_ptr<EchoClient> call_with_streams(const Load& load, const std::string& certificates,
                                              const std::string& url);

// Has the kernel drop 1% of what comes to the socket, at random.
void make_lossy(int socket);

// A request carries the time at which it was made.
smt::Bytes& stamp(smt::Bytes& request, u64 now_ns);
u64 check_and_time(std::span<const u8> reply, const smt::Bytes& request, u64 now_ns);

}  // namespace farseal::bench
