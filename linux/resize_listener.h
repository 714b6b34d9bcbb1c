// The thread on which a program that `farseal serve` started hears `farseal resize`.
#pragma once

#include "base/posix/threads.h"
#include "launch/shared_block.h"

namespace farseal::linux_host {

class ResizeListener {
 public:
  ResizeListener(launch::ResizeCall& call, std::function<Text(u64 local_bytes)> resize) : call_(call) {
    call.is_heard = 1;
    thread_ = posix::start_quiet_thread("farseal-resize", [&call, resize = std::move(resize)] {
      for (u32 posted = call.posted; call.is_heard != 0; posted = call.posted) {
        if (posted == call.served) {
          posix::futex_wait(call.posted, posted);
          continue;
        }
        call.refusal = resize(call.local_bytes);
        call.served = posted;
        posix::futex_wake(call.served);
      }
    });
  }

  ~ResizeListener() {
    call_.is_heard = 0;
    ++call_.posted;  // or the thread could be just about to sleep
    posix::futex_wake(call_.posted);
    thread_.join();
  }

 private:
  launch::ResizeCall& call_;
  std::thread thread_;
};

}  // namespace farseal::linux_host
