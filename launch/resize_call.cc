#include "launch/resize_call.h"

#include "base/posix/threads.h"

namespace farseal::launch {

Text ask_to_resize(ResizeCall& call, u64 local_bytes) {
  constexpr u64 look_every_ns = 5'000'000;  // a guest cannot wake a futex
  if (call.is_heard == 0) return Text("the program has no pager open");
  call.local_bytes = local_bytes;
  const u32 number = ++call.posted;
  posix::futex_wake(call.posted);
  while (call.served != number) {
    if (call.is_heard == 0) return Text("the program has ended, or closed its pager");
    posix::futex_wait(call.served, number - 1, look_every_ns);
  }
  return call.refusal;
}

}  // namespace farseal::launch
