#pragma once

#include <new>
#include <utility>

namespace farseal::kernel {

// A global that is built when start-up gets to it, and never destroyed.
template <typename T>
class Late {
 public:
  template <typename... Arguments>
  T& construct(Arguments&&... arguments) {
    return *new (storage_) T(std::forward<Arguments>(arguments)...);
  }
  T& operator*() { return *std::launder(reinterpret_cast<T*>(storage_)); }
  T* operator->() { return &**this; }

 private:
  alignas(T) unsigned char storage_[sizeof(T)] = {};
};

}  // namespace farseal::kernel
