#pragma once

#include <atomic>

namespace farseal::linux_host {

// The definition of the function that comes after this library's: the C library's, as a rule.
void* next_definition(const char* name);

}  // namespace farseal::linux_host

// It is looked up at first use and without a guard, because other libraries' constructors may call it before
// ours have run.
#define FARSEAL_NEXT(function)                                                             \
  ([] {                                                                                    \
    static constinit std::atomic<void*> found{nullptr};                                    \
    if (found.load(std::memory_order_relaxed) == nullptr)                                  \
      found = farseal::linux_host::next_definition(#function);                             \
    return reinterpret_cast<decltype(&(function))>(found.load(std::memory_order_relaxed)); \
  }())
