// Threads that serve the job's usual faults, one for each core, while the supervisor's thread evicts and
// follows system calls.
#pragma once

#include <deque>

#include "linux/run/fault_queue.h"
#include "linux/transfer_wait.h"

namespace farseal::run {

// The methods are for the supervisor's thread. The workers start paused.
class FaultWorkers {
 public:
  // They take the pager's lanes from 1 on.
  FaultWorkers(const FaultContext& context, size_t count, Doorbell& supervisors_bell);
  ~FaultWorkers();

  // Once pause() has returned, no worker touches the pager, a space or its own queue until resume().
  void pause();
  // True if they were paused.
  bool resume();
  // Tells Placement that these threads serve the faults.
  void take_seats();

  // While they are paused. See FaultQueue::hand_over().
  void hand_over(FaultQueue& heir);
  // The faults that only the supervisor can answer.
  std::vector<FaultRequest> take_unusual();
  bool is_any_waiting() const;

 private:
  class Worker final : FaultQueue::Owner {
   public:
    Worker(FaultWorkers& team, size_t number);

    void call();
    // Moves the faults that were passed on to this worker into its queue.
    void take_mail(bool opens_inbox);

    FaultQueue queue;
    alignas(cache_line_bytes) std::mutex at_work;
    std::atomic<bool> is_waiting{false};  // with a fault that it cannot finish
    std::atomic<bool> has_seat{false};
    std::atomic<u32> is_on_duty;
    std::thread thread;

   private:
    enum class Turn { served, waited, idle, paused };

    void run();
    Turn take_turn(bool has_slept);
    void sleep();
    void on_event(Space& space, const uffd_msg& message) override;
    void on_unusual(const FaultRequest& request) override;
    bool pass_on(const FaultRequest& request, size_t worker) override;
    bool should_poll(u64 idle_turns);
    bool close_inbox();

    FaultWorkers& team_;
    size_t number_;
    linux_host::TransferWait transfer_wait_;
    u64 idle_since_ns_ = 0;

    alignas(cache_line_bytes) std::mutex inbox_mutex_;
    std::vector<FaultRequest> inbox_;
    std::atomic<bool> has_mail_{false};
    bool is_inbox_open_ = false;
  };

  const FaultContext& context_;
  Doorbell& supervisors_bell_;
  Doorbell closing_bell_;
  enum State : u32 { running, paused, paused_with_sleepers };
  alignas(cache_line_bytes) std::atomic<u32> state_{paused};
  std::atomic<bool> is_closing_{false};
  alignas(cache_line_bytes) std::mutex unusual_mutex_;
  std::vector<FaultRequest> unusual_;
  std::deque<Worker> workers_;
};

}  // namespace farseal::run
