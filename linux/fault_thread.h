// The thread that serves one pager's faults when they arrive as messages, in the order of their coming. It
// also follows the program's madvise() and munmap().
#pragma once

#include "dilos/recent_misses.h"
#include "linux/message_wait.h"
#include "linux/process_host.h"
#include "linux/transfer_wait.h"
#include "linux/turn_lock.h"

namespace farseal::linux_host {

class FaultThread {
 public:
  // Throws.
  FaultThread(dilos::Pager& pager, ProcessHost& host, Watcher& watcher, Origin* origin);
  ~FaultThread();

  // Another thread has the pager and its host to itself between these two, with its signals blocked.
  void lock();
  void unlock();

  // These need the lock. The first waits for every transfer, and follows every change so far.
  void settle();
  void evict_all();

 private:
  using Request = FaultMessages::Fault;

  struct History {
    pid_t thread = 0;
    dilos::RecentMisses misses;
  };

  // A page that its thread has lost once already.
  struct Hold {
    PageNumber page;
    pid_t thread;
    u64 until_ns;
  };

  void run();
  enum class Turn { worked, waited, idle };
  Turn take_turn();

  void follow_changes();
  void restart_fetches();
  void admit_next();
  void answer_stranger(const Request& request);
  void finish(size_t index);
  void protect_if_lost(const Request& request);
  template <typename Test>
  void release_holds(Test is_over);
  History& history_of(pid_t thread);

  size_t most_fetches() const { return pager_.concurrent_fault_limit(1); }
  FaultMessages& messages() { return *watcher_.messages(); }

  dilos::Pager& pager_;
  ProcessHost& host_;
  Watcher& watcher_;
  Origin* origin_;
  MessageWait wait_;
  TransferWait transfer_wait_;
  std::atomic<bool> is_closing_{false};

  TurnLock lock_;
  OwnHeap heap_;
  std::pmr::vector<Hold> holds_{heap_.get()};
  std::pmr::vector<dilos::Fault> fetches_{heap_.get()};  // one for each of the first faults in messages()
  std::array<History, 127> histories_;
  std::thread thread_;
};

}  // namespace farseal::linux_host
