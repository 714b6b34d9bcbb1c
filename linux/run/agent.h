// Pages can be moved and dropped only from inside their address space, so each has an agent: a traced process
// that shares the memory and nothing else. It runs a dozen instructions, which make the system calls that we
// list. The program does not see it among its threads, children or descriptors.
#pragma once

#include <cstring>
#include <vector>

#include "dilos/host.h"
#include "linux/run/tracee.h"

namespace farseal::run {

class Agent {
 public:
  // Its mapping, which a child of fork() inherits: code, the list of calls, their data, and two scratch
  // areas.
  static constexpr u64 calls_offset = page_bytes;
  static constexpr u64 data_offset = calls_offset + 4 * page_bytes;
  static constexpr u64 scratch_offset = data_offset + 2 * page_bytes;
  static constexpr u64 spare_offset = scratch_offset - 512;  // for the data of a borrowed thread's call
  static constexpr u64 scratch_bytes = dilos::max_batch * page_bytes;
  static constexpr u64 mapping_bytes = scratch_offset + 2 * scratch_bytes;

  // It has been killed.
  struct Dead {};

  // Makes the mapping in a program that has just been executed, and returns its address.
  static u64 map_into(Borrowed& thread);

  Agent(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile, u64 mapping);
  ~Agent();
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  pid_t pid() const { return pid_; }
  void note_death() { pid_ = 0; }

  // A batch is add() and place(), then run(), after which result() and placed() hold until the next add().
  size_t add(u64 number, const Arguments& arguments);
  template <typename T>
  u64 place(const T& value) {
    return place_bytes(&value, sizeof(value));
  }
  u64 place_bytes(const void* bytes, size_t count);
  // `meanwhile` is called until it returns false or the batch is done.
  void run(const std::function<bool()>& meanwhile = {});
  i64 result(size_t call) const { return calls_[call].result; }
  template <typename T>
  T placed(u64 address) const {
    T value;
    std::memcpy(&value, &data_[address - mapping_ - data_offset], sizeof(value));
    return value;
  }
  // One call, which must succeed.
  u64 require(const char* action, u64 number, const Arguments& arguments);

  posix::Descriptor take(u64 descriptor) const;
  // Nothing if the program's filter or its limit on descriptors is in the way.
  std::optional<u64> give(int descriptor);
  // Leaves it able only to evict, and to make the very calls that we list.
  void confine();

 private:
  struct Call {
    i64 number;
    Arguments arguments;
    i64 result;
  };

  void start_batch();
  bool is_at_unlisted_call() const;
  [[noreturn]] void fail_for_filter(u64 number) const;
  void require_no_fatal_call(const Stop& stop) const;
  void exchange(long direction);

  u64 mapping_;
  pid_t program_;
  pid_t pid_ = 0;
  posix::Descriptor handle_;
  std::vector<Call> calls_;
  std::vector<u8> data_;
  int cpu_ = -1;
  bool has_run_ = false;
  bool is_confined_ = false;
};

}  // namespace farseal::run
