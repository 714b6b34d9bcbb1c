// The C++ side of switch.S.
#pragma once

#include <new>

#include "base/bytes.h"

extern "C" void farseal_switch_stack(void** save, void* resume);
extern "C" void farseal_unithread_start();

namespace farseal::adios {

// Returns what to resume so that `function(first, second)` runs on that stack. The function must not return.
template <typename First, typename Second>
void* prepare_stack(void* stack_top, void (*function)(First*, Second*), First* first, Second* second) {
  // What farseal_switch_stack pops.
  struct FirstFrame {
    u32 mxcsr = 0x1f80;
    u32 x87_control = 0x37f;
    u64 r15 = 0;
    Second* r14 = nullptr;
    First* r13 = nullptr;
    void (*r12)(First*, Second*) = nullptr;
    u64 rbx = 0;
    u64 rbp = 0;
    void (*return_address)() = farseal_unithread_start;
  };
  return new (static_cast<FirstFrame*>(stack_top) - 1)
      FirstFrame{.r14 = second, .r13 = first, .r12 = function};
}

}  // namespace farseal::adios
