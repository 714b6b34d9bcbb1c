// A thread that runs a load loop over a UDP socket.
#pragma once

#include <string>
#include <thread>

#include "loadgen/native/udp_port.h"

namespace farseal::loadgen {

class UdpRunner {
 public:
  // Throws if the socket cannot be set up.
  UdpRunner(const UdpSettings& settings, LoadLoop& loop);
  ~UdpRunner() { stop(); }

  // Why the thread has ended early, or null.
  const char* failure() const { return failed_ ? failure_.c_str() : nullptr; }
  // Returns the port's refusals.
  u64 stop();

 private:
  void run();
  void idle(u64 idle_ns);

  int socket_;
  LoadLoop& loop_;
  UdpPort port_;
  std::string failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace farseal::loadgen
