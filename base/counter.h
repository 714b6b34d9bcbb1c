#pragma once

#include <atomic>

#include "base/bytes.h"

namespace farseal {

class Counter {
 public:
  u64 get() const { return value_.load(std::memory_order_relaxed); }
  void set(u64 value) { value_.store(value, std::memory_order_relaxed); }
  void add(u64 amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void subtract(u64 amount) { value_.fetch_sub(amount, std::memory_order_relaxed); }

 private:
  std::atomic<u64> value_{0};
};

}  // namespace farseal
