// Where `farseal top`, `resize` and the metrics exporter reach a job: a Unix socket in the abstract
// namespace, which cli/farseal/jobs.py reads. Its name has the job's id, our process id and a random part, so
// nobody can take it first. Root and our own user get one line of JSON at once, and may then send one
// request:
//
//   resize BYTES\n   answered by {"refusal": TEXT}\n, with an empty TEXT once the cap has moved
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "base/counter.h"
#include "base/posix/descriptor.h"
#include "base/text.h"

namespace farseal::launch {

struct NodeStatus;

class StatusSocket {
 public:
  struct Sources {
    std::string kind;  // run, boot, serve, disk or swap
    const NodeStatus& status;
    pid_t command = getpid();            // the job's id: this process, its parent, or one that it traces
    pid_t program = 0;                   // a child that `top` names the job after, unless there is a `name`
    std::string name{};                  // what `top` shows as the program
    const Counter* processes = nullptr;  // null stands for one
    u64 size_bytes = 0;                  // of a disk
    // Moves the cap, and returns a refusal or nothing. It runs on a thread of its own, one call at a time. It
    // may block, but the destructor waits for it.
    std::function<Text(u64 local_bytes)> resize{};
  };

  // Starts a thread, so it must come after any fork. A failure is only logged, since the job can do without.
  explicit StatusSocket(Sources sources);
  ~StatusSocket();

 private:
  struct Caller {
    posix::Descriptor link;
    BoundedText<64> request;
  };

  void serve();
  posix::Descriptor greet() const;
  void send_status(int link) const;
  void hear(Caller& caller);
  void resize(posix::Descriptor link, u64 local_bytes);

  Sources sources_;
  posix::Descriptor listener_;
  std::thread thread_;
  std::thread resizer_;
  std::atomic<bool> is_resizing_ = false;
};

}  // namespace farseal::launch
