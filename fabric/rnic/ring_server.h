#pragma once

namespace farseal::rnic {

// Whatever carries out the requests in the software RNIC's rings.
class RingServer {
 public:
  virtual ~RingServer() = default;
  // Gives each queue pair a short turn. False if none has any request, due or not.
  virtual bool poll() = 0;
};

}  // namespace farseal::rnic
