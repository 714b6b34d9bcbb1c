// What the core needs from any host. dilos/host.h adds page mappings, and adios/processor.h threads.
#pragma once

#include <new>
#include <utility>

#include "base/bytes.h"
#include "base/text.h"

namespace farseal {

// Local memory that the RNIC can reach.
struct DmaBuffer {
  u8* data = nullptr;
  u64 address = 0;  // what the RNIC calls it

  DmaBuffer at(size_t offset) const { return {data + offset, address + offset}; }
};

// allocate_secret() and allocate_dma() are for set-up; the rest is safe on the fault path. Memory comes
// zeroed, is never far, and lasts as long as the platform; when there is none left the platform stops the
// program.
class Platform {
 public:
  virtual void* allocate_table(size_t bytes) = 0;
  // Never swapped or dumped, and wiped when the platform ends.
  virtual void* allocate_secret(size_t bytes) = 0;
  virtual DmaBuffer allocate_dma(size_t bytes) = 0;  // page-aligned

  virtual void fill_random(std::span<u8> bytes) = 0;
  virtual u64 now_ns() = 0;
  // Called on each turn of a polling loop; `turns` counts from 0 at the start of the wait.
  virtual void relax(u64 turns) = 0;
  // Called now and then in a walk over many pages, for a host whose other work cannot interrupt one.
  virtual void note_long_walk() {}

  [[noreturn]] void stop(const Text& cause) {
    end_program(cause);
    __builtin_trap();
  }

  // The object's destructor never runs.
  template <typename T, typename... Arguments>
  T& construct(Arguments&&... arguments) {
    return *new (allocate_table(sizeof(T))) T(std::forward<Arguments>(arguments)...);
  }

 protected:
  ~Platform() = default;
  // Must not return. It is behind stop() because compilers do not believe [[noreturn]] of a virtual call.
  virtual void end_program(const Text& cause) = 0;
};

}  // namespace farseal
