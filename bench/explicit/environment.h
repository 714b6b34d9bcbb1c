// What code with no trap in its way needs from its host: an RNIC that it drives itself, memory and a clock.
// The same executable runs on Linux and in the unikernel.
#pragma once

#include <functional>
#include <memory>

#include "adios/mailbox.h"
#include "farseal.h"
#include "launch/shared_block.h"

namespace farseal::bench {

class Environment {
 public:
  // As adios::Processor::idle().
  using IdleWait = std::function<void(u64 turns, bool may_sleep)>;

  virtual ~Environment() = default;

  virtual launch::SharedBlock& block() = 0;
  virtual Platform& platform() = 0;
  virtual fabric::Link& link() = 0;
  // Call it once. Throws if the engine that was asked for cannot work here.
  virtual dilos::PagerSettings pager_settings() = 0;
  // For the worker of that mailbox.
  virtual IdleWait idle_wait(adios::Mailbox& mailbox) = 0;
  // Whether the `farseal` command runs the RNIC, and so can send requests.
  virtual bool is_launched() const = 0;

  bool is_emulated() { return block().guest.cpu_is_emulated; }
};

// Null `options` takes the launcher's. In the unikernel each call takes the next RNIC that the launcher has
// given the program, and only the engine and the local memory come from `options`. Throws on failure.
std::unique_ptr<Environment> open_environment(const farseal_options* options);

}  // namespace farseal::bench
