// Users, groups and capabilities.
#include <climits>

#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u32 unchanged = ~u32{0};

// A call's view of the user's ids, or of the group's.
struct Change {
  explicit Change(bool of_user)
      : is_of_user(of_user),
        old(of_user ? credentials().user : credentials().group),
        is_privileged(has_capability(of_user ? CAP_SETUID : CAP_SETGID)) {}

  bool may_take(u32 id) const { return id == unchanged || is_privileged || old.includes(id); }
  i64 apply(const Ids& ids) const {
    is_of_user ? change_user(ids) : void(credentials_to_change().group = ids);
    return 0;
  }

  bool is_of_user;
  Ids old;
  bool is_privileged;
};

i64 set_three(const Change& change, u32 real, u32 effective, u32 saved) {
  if (!change.may_take(real) || !change.may_take(effective) || !change.may_take(saved)) return -EPERM;
  if (effective == unchanged) effective = change.old.effective;
  return change.apply({real != unchanged ? real : change.old.real, effective,
                       saved != unchanged ? saved : change.old.saved, effective});
}

i64 set_two(const Change& change, u32 real, u32 effective) {
  const Ids& old = change.old;
  if (real != unchanged && real != old.real && real != old.effective && !change.is_privileged) return -EPERM;
  const bool saves = real != unchanged || (effective != unchanged && effective != old.real);
  return set_three(change, real, effective,
                   !saves                   ? unchanged
                   : effective != unchanged ? effective
                                            : old.effective);
}

i64 set_one(const Change& change, u32 id) {
  if (id == unchanged) return -EINVAL;
  if (change.is_privileged) return set_three(change, id, id, id);
  return id == change.old.real || id == change.old.saved ? set_three(change, unchanged, id, unchanged)
                                                         : -EPERM;
}

// It reports no error: the result is the old id in any case.
i64 set_for_files(const Change& change, u32 id) {
  Ids ids = change.old;
  ids.for_files = id;
  if (id != unchanged && change.may_take(id)) change.apply(ids);
  return change.old.for_files;
}

i64 tell_three(const Ids ids, const Syscall& call) {
  return write_program(call[0], ids.real) && write_program(call[1], ids.effective)
             ? reply_with(call[2], ids.saved)
             : -EFAULT;
}

i64 tell_groups(int room, u64 address) {
  const std::span<const u32> groups = credentials().other_groups();
  if (room < 0 || (room > 0 && std::cmp_less(room, groups.size()))) return -EINVAL;
  return room == 0 || copy_to_program(address, groups.data(), groups.size_bytes()) ? std::ssize(groups)
                                                                                   : -EFAULT;
}

i64 set_groups(u32 count, u64 address) {
  if (!has_capability(CAP_SETGID)) return -EPERM;
  if (count > NGROUPS_MAX) return -EINVAL;
  const Ref<GroupList> groups = new GroupList;
  if (!groups || !groups->ids.resize(count * sizeof(u32))) return -ENOMEM;
  if (!copy_from_program(groups->ids.data(), address, groups->ids.size())) return -EFAULT;
  std::ranges::sort(groups->ids.as<u32>());
  if (count > 0 && groups->ids.as<u32>().back() == unchanged) return -EINVAL;
  credentials_to_change().groups = groups;
  return 0;
}

// capget() and capset() give each set in two halves, of which the first version has only one.
struct CapabilityCall {
  i64 read_header(u64 address) {
    const auto header = read_program<__user_cap_header_struct>(address);
    if (!header) return -EFAULT;
    thread_id = header->pid;
    bytes = header->version == _LINUX_CAPABILITY_VERSION_1 ? sizeof(halves[0]) : sizeof(halves);
    if (header->version == _LINUX_CAPABILITY_VERSION_1 || header->version == _LINUX_CAPABILITY_VERSION_2 ||
        header->version == _LINUX_CAPABILITY_VERSION_3)
      return 0;
    return write_program(address, u32{_LINUX_CAPABILITY_VERSION_3}) ? -EINVAL : -EFAULT;
  }
  u64 whole(u32 __user_cap_data_struct::*set) const {
    return (halves[0].*set | u64{halves[1].*set} << 32) & all_capabilities;
  }

  int thread_id = 0;
  size_t bytes = 0;
  std::array<__user_cap_data_struct, 2> halves{};
};

i64 tell_capabilities(u64 header_address, u64 address) {
  CapabilityCall call;
  const i64 error = call.read_header(header_address);
  if (error != 0 || address == 0) return address == 0 && error == -EINVAL ? 0 : error;
  const Thread* thread = call.thread_id == 0 ? &current_thread() : find_thread(call.thread_id);
  if (thread == nullptr) return call.thread_id < 0 ? -EINVAL : -ESRCH;
  const Credentials& own = thread->credentials;
  for (const unsigned half : {0, 1}) {
    call.halves[half] = {static_cast<u32>(own.effective_capabilities >> 32 * half),
                         static_cast<u32>(own.permitted_capabilities >> 32 * half),
                         static_cast<u32>(own.inheritable_capabilities >> 32 * half)};
  }
  return copy_to_program(address, call.halves.data(), call.bytes) ? 0 : -EFAULT;
}

i64 set_capabilities(u64 header_address, u64 address) {
  CapabilityCall call;
  if (const i64 error = call.read_header(header_address)) return error;
  if (call.thread_id != 0 && std::cmp_not_equal(call.thread_id, current_thread().id)) return -EPERM;
  if (!copy_from_program(call.halves.data(), address, call.bytes)) return -EFAULT;
  const u64 effective = call.whole(&__user_cap_data_struct::effective);
  const u64 permitted = call.whole(&__user_cap_data_struct::permitted);
  const u64 inheritable = call.whole(&__user_cap_data_struct::inheritable);
  Credentials& own = credentials_to_change();
  const u64 may_inherit = has_capability(CAP_SETPCAP)
                              ? all_capabilities
                              : own.inheritable_capabilities | own.permitted_capabilities;
  if ((permitted & ~own.permitted_capabilities) != 0 || (effective & ~permitted) != 0 ||
      (inheritable & ~may_inherit) != 0)
    return -EPERM;
  own.effective_capabilities = effective;
  own.permitted_capabilities = permitted;
  own.inheritable_capabilities = inheritable;
  return 0;
}

}  // namespace

Outcome identity_syscall(const Syscall& call) {
  const auto id = [&](size_t index) { return static_cast<u32>(call[index]); };
  switch (call.number) {
    case __NR_getuid:
      return credentials().user.real;
    case __NR_geteuid:
      return credentials().user.effective;
    case __NR_getgid:
      return credentials().group.real;
    case __NR_getegid:
      return credentials().group.effective;
    case __NR_getresuid:
      return tell_three(credentials().user, call);
    case __NR_getresgid:
      return tell_three(credentials().group, call);
    case __NR_setuid:
    case __NR_setgid:
      return set_one(Change(call.number == __NR_setuid), id(0));
    case __NR_setreuid:
    case __NR_setregid:
      return set_two(Change(call.number == __NR_setreuid), id(0), id(1));
    case __NR_setresuid:
    case __NR_setresgid:
      return set_three(Change(call.number == __NR_setresuid), id(0), id(1), id(2));
    case __NR_setfsuid:
    case __NR_setfsgid:
      return set_for_files(Change(call.number == __NR_setfsuid), id(0));
    case __NR_getgroups:
      return tell_groups(call.integer(0), call[1]);
    case __NR_setgroups:
      return set_groups(id(0), call[1]);
    case __NR_capget:
      return tell_capabilities(call[0], call[1]);
    case __NR_capset:
      return set_capabilities(call[0], call[1]);
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
