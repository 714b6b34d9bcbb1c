// The kernel's heap, where the sanitizer can watch it.
#include <new>

#include "unikernel/support/heap.h"

namespace farseal::kernel {

void* heap_allocate(size_t bytes, bool /*essential*/) { return ::operator new(bytes); }

void heap_free(void* memory, size_t /*bytes*/) { ::operator delete(memory); }

}  // namespace farseal::kernel
