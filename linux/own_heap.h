// Memory for the containers of code that serves faults. Such code must not call malloc(): the faulting thread
// may hold its lock, or the program's allocator may draw on a far region.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include <memory_resource>

#include "base/posix/raw_syscall.h"
#include "linux/stop.h"

namespace farseal::linux_host {

// Private memory straight from Linux. Stops the program if there is none.
inline u8* map_own_memory(size_t bytes) {
  const i64 address = posix::raw_syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address < 0) stop_program("get memory for the pager", address);
  return reinterpret_cast<u8*>(address);
}

// For one thread at a time.
class OwnHeap {
 public:
  std::pmr::memory_resource* get() { return &pool_; }

 private:
  class Pages final : public std::pmr::memory_resource {
    // The pool aligns a chunk to the size of its blocks, which is at most a page.
    void* do_allocate(size_t bytes, size_t /*alignment*/) override { return map_own_memory(bytes); }
    void do_deallocate(void* start, size_t bytes, size_t /*alignment*/) override {
      posix::raw_syscall(SYS_munmap, start, bytes);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
  };

  Pages pages_;
  std::pmr::unsynchronized_pool_resource pool_{{0, page_bytes}, &pages_};
};

}  // namespace farseal::linux_host
