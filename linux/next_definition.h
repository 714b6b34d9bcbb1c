#pragma once

#include <dlfcn.h>

#include <atomic>

// The C library's own definition of a function that this library stands in front of. It is looked up at first
// use and without a guard, because other libraries' constructors may call it before ours have run.
#define FARSEAL_NEXT(function)                                                                 \
  ([] {                                                                                        \
    static constinit std::atomic<void*> found{nullptr};                                        \
    if (found.load(std::memory_order_relaxed) == nullptr) found = dlsym(RTLD_NEXT, #function); \
    return reinterpret_cast<decltype(&(function))>(found.load(std::memory_order_relaxed));     \
  }())
