// Calls to the launcher about the shared folders. Everything in this folder needs the kernel lock, unless it
// says otherwise.
#pragma once

#include "launch/share_calls.h"
#include "unikernel/support/ref.h"

namespace farseal::kernel {

using launch::ShareOperation;

launch::ShareChannel& share_channel();

// A descriptor that the launcher holds for us. Dropping one never sleeps: the launcher hears of it later.
class HostHandle final : public Counted {
 public:
  // Null if the kernel's RAM is short, and then the descriptor is closed.
  static Ref<HostHandle> adopt(u32 number, bool is_urgent);
  ~HostHandle() override;

  const u32 number;
  // Whether the host could tell if it stayed open after the system call that drops it.
  bool is_urgent;
  // Closing it may give up a lock.
  bool was_locked = false;

 private:
  HostHandle(u32 given, bool urgent) : number(given), is_urgent(urgent) {}
};

// One of the channel's places, for as long as it lives. The constructor and make() sleep, through signals.
class HostCall {
 public:
  // A lingering call may take long, or its maker may touch the program's memory meanwhile. Those never have
  // all the places, since a fault may need one.
  enum class Pace : u8 { prompt, lingering };

  explicit HostCall(Pace pace = Pace::prompt);
  ~HostCall();
  HostCall(const HostCall&) = delete;
  HostCall& operator=(const HostCall&) = delete;

  // Returns the result or -errno. It may be called again.
  i64 make(ShareOperation operation, u32 handle = 0);
  i64 make(ShareOperation operation, HostHandle& handle) {
    const Ref<HostHandle> kept = &handle;
    return make(operation, handle.number);
  }

  launch::ShareRequest& operator*() const { return call_.request; }
  launch::ShareRequest* operator->() const { return &call_.request; }
  const launch::ShareReply& reply() const { return call_.reply; }
  std::span<u8> data() const { return call_.data; }

 private:
  const Pace pace_;
  launch::ShareCall& call_;
};

void set_name(launch::ShareName& field, std::string_view name);

// Before the first thread and after the program's end, calls spin and keep the kernel lock. The second of
// these first waits for every call that is in flight.
void let_host_calls_sleep();
void make_host_calls_spin();

// Takes over the urgent handles that have been dropped, so that the close() that dropped them cannot return
// while another thread does the work.
class DroppedHandles {
 public:
  static bool are_due();

  DroppedHandles() { take_over(); }
  // Also closes those that were dropped since. `before_unlocking` comes first, if a lock may go with any.
  void close(void (*before_unlocking)());

 private:
  void take_over();

  Buffer numbers_;
  bool may_unlock_ = false;
};

// Whether the launcher has finished a call that a thread sleeps for. This one needs no lock.
bool host_calls_have_news();
void wake_host_callers();

}  // namespace farseal::kernel
