// The userfaultfds over one pager's regions, and the way in which their faults arrive just now.
#pragma once

#include <optional>

#include "base/posix/mapping.h"
#include "dilos/pager.h"
#include "linux/fault_messages.h"
#include "linux/held_pages.h"
#include "linux/pin_test.h"
#include "linux/raw_call_detector.h"

namespace farseal::linux_host {

// docs/regions.md compares these.
enum class FaultMode : u8 {
  signal,        // on the faulting thread
  signal_first,  // the same, until the program does something that needs the next
  thread,        // on a thread of Farseal's
};

// For FaultMode::signal: what becomes of a call that changes far memory without the C library.
enum class RawCalls : bool { stop_the_program, go_unseen };

class Watcher {
 public:
  // Throws.
  explicit Watcher(FaultMode mode, RawCalls raw_calls = RawCalls::stop_the_program);
  ~Watcher();

  FaultMode mode() const { return mode_; }
  Userfault& userfault() { return mode_ == FaultMode::thread ? *messaging_ : *signalling_; }
  // Null unless faults arrive as messages.
  FaultMessages* messages() { return mode_ == FaultMode::thread ? &*messages_ : nullptr; }
  // Null if faults will never arrive as messages.
  const Userfault* messaging() const { return messaging_ ? &*messaging_ : nullptr; }
  bool serves_system_calls() const { return mode_ == FaultMode::thread && messaging_->serves_system_calls(); }

  // Whether each madvise() on far memory, ours included, waits for another thread to read its report.
  bool is_told_of_changes() const { return mode_ == FaultMode::thread || detector_; }
  // The pager's own madvise() that empties far memory. Returns -errno.
  i64 discard(PageRange range);
  void before_fault_signal() const {
    if (detector_) detector_->wait_for_verdict();
  }

  // Before another try at a call that gave EAGAIN, as Linux does until a change has been read and has ended.
  void let_change_finish();

  // For pages that are about to be unmapped, which would otherwise wait for a reader of the message.
  void unwatch(PageRange range);

  // Watched pages that eviction moves its victims to.
  PageRange scratch() const { return PageRange::of(scratch_.data(), scratch_.size()); }
  void empty_scratch();

  // In `signal_first`, clean pages stay write-protected and unlocked, so any thread may drop them later.
  void drop_later(std::span<const iovec> runs);
  void finish_drops();

  // Ends `signal_first`. No other thread may run in the program. Safe in a signal handler.
  void turn_to_messages();

  Keeper& keeper() { return keeper_; }
  HeldPages& held_pages() { return held_pages_; }
  PinTest& pin_test() { return pin_test_; }

  dilos::Pager* pager = nullptr;  // set before a fault can arrive as a signal

 private:
  std::atomic<FaultMode> mode_;
  std::optional<Userfault> signalling_;
  std::optional<Userfault> messaging_;
  Keeper keeper_;
  std::optional<FaultMessages> messages_;
  std::optional<RawCallDetector> detector_;
  posix::Mapping scratch_;
  HeldPages held_pages_;
  PinTest pin_test_;
  SpinLock dropping_;
  std::array<iovec, dilos::max_batch> drops_{};
  size_t drop_count_ = 0;
};

// Address space that is not yet accessible, or mlockall(MCL_FUTURE) would have filled it. Throws.
posix::Mapping reserve_unlocked(size_t bytes);

}  // namespace farseal::linux_host
