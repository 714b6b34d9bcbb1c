// A thread that runs a load loop over a network.
#pragma once

#include <memory>
#include <string>
#include <thread>

#include "loadgen/native/load_loop.h"
#include "loadgen/native/network_port.h"

namespace farseal::loadgen {

class UdpRunner {
 public:
  UdpRunner(std::unique_ptr<NetworkPort> port, LoadLoop& loop);
  ~UdpRunner() { stop(); }

  // Why the thread has ended early, or null.
  const char* failure() const { return failed_ ? failure_.c_str() : nullptr; }
  // Returns the port's refusals.
  u64 stop();

 private:
  void run();
  void idle(u64 idle_ns);

  LoadLoop& loop_;
  std::unique_ptr<NetworkPort> port_;
  std::string failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace farseal::loadgen
