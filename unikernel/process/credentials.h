// Who a thread is, and what it may do. The program starts as root. All of this needs the kernel lock.
#pragma once

#include <linux/capability.h>

#include "unikernel/support/ref.h"

namespace farseal::kernel {

inline constexpr int last_capability = 40;  // as in the Linux that uname() names
inline constexpr u64 all_capabilities = (u64{2} << last_capability) - 1;

// A user's or a group's.
struct Ids {
  bool includes(u32 id) const { return id == real || id == effective || id == saved; }

  u32 real = 0;
  u32 effective = 0;
  u32 saved = 0;
  u32 for_files = 0;
};

struct GroupList final : Counted {
  Buffer ids;  // of u32, in order
};

// Each thread has its own, as on Linux: the C library repeats a change in every thread.
struct Credentials {
  std::span<const u32> other_groups() const { return groups ? groups->ids.as<u32>() : std::span<u32>(); }

  Ids user;
  Ids group;
  Ref<GroupList> groups;
  u64 effective_capabilities = all_capabilities;
  u64 permitted_capabilities = all_capabilities;
  u64 inheritable_capabilities = 0;
  bool keeps_capabilities = false;  // when no user id is root's any more
  bool gains_no_privileges = false;
};

// The current thread's. Before there is a thread, they are root's.
const Credentials& credentials();
Credentials& credentials_to_change();
bool has_capability(int capability);

// Also gives or takes the capabilities that go with being root.
void change_user(const Ids& user);
void reset_credentials_for_exec();

}  // namespace farseal::kernel
