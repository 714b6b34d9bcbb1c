// Only the guest's own files have extended attributes, and only those whose names start with "user.".
#include "unikernel/syscalls/extended_attributes.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "unikernel/files/permissions.h"
#include "unikernel/support/views.h"
#include "unikernel/syscalls/subject.h"

namespace farseal::kernel {
namespace {

constexpr std::string_view users_prefix = "user.";
constexpr size_t most_bytes_for_an_inode = 2 * XATTR_SIZE_MAX;

struct Attribute {
  std::string_view name;
  std::string_view value;
};

template <typename Visit>
void for_each_attribute(const Inode& inode, Visit visit) {
  for (std::string_view rest = inode.attributes ? inode.attributes->records.text() : ""; !rest.empty();) {
    const u32 bytes = load<u32>(bytes_in(rest).data());
    rest.remove_prefix(sizeof(bytes));
    const std::string_view name = take_until(rest, '\0');
    visit(Attribute{name, prefix_of(rest, bytes)});
    rest.remove_prefix(bytes);
  }
}

void append(Buffer& records, const Attribute& attribute) {
  const u32 bytes = attribute.value.size();
  records.append({reinterpret_cast<const char*>(&bytes), sizeof(bytes)});
  records.append(attribute.name);
  records.append({"\0", 1});
  records.append(attribute.value);
}

// Reads the name too. `access` is R_OK or W_OK.
i64 check(const Subject& subject, u64 address, Buffer& name, int access) {
  const i64 error = append_string(name, address, XATTR_NAME_MAX);
  if (error != 0 || name.size() == 0) return error == 0 || error == -ENAMETOOLONG ? -ERANGE : error;
  if (subject.error != 0) return subject.error;
  if (subject.host() != nullptr || !name.text().starts_with(users_prefix)) return -EOPNOTSUPP;
  if (!subject.inode || (!S_ISREG(subject.inode->mode) && !S_ISDIR(subject.inode->mode)))
    return access == W_OK ? -EPERM : -ENODATA;
  if (!may_access(*subject.inode, access)) return -EACCES;
  return name.text() == users_prefix ? -EINVAL : 0;
}

// With no value, it removes the attribute.
i64 replace(const Subject& subject, std::string_view name, const Buffer* value, int flags) {
  const Ref<ExtendedAttributes> changed = new ExtendedAttributes;
  if (!changed) return -ENOSPC;
  bool exists = false;
  for_each_attribute(*subject.inode, [&](const Attribute& each) {
    exists |= each.name == name;
    if (each.name != name) append(changed->records, each);
  });
  if ((flags & (exists ? XATTR_CREATE : XATTR_REPLACE)) != 0) return exists ? -EEXIST : -ENODATA;
  if (value != nullptr) append(changed->records, {name, value->text()});
  if (changed->records.failed() || changed->records.size() > most_bytes_for_an_inode) return -ENOSPC;
  subject.inode->attributes = changed;
  subject.inode->changed = file_time_now();
  note_event(subject.name, IN_ATTRIB);
  return 0;
}

i64 set(const Subject& subject, const Syscall& call) {
  if ((call.integer(4) & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return -EINVAL;
  if (call[3] > XATTR_SIZE_MAX) return -E2BIG;
  Buffer name;
  if (const i64 error = check(subject, call[1], name, W_OK)) return error;
  const Buffer value(call[3]);
  if (value.failed()) return -ENOMEM;
  if (!copy_from_program(value.data(), call[2], value.size())) return -EFAULT;
  return replace(subject, name.text(), &value, call.integer(4));
}

i64 remove(const Subject& subject, u64 address) {
  Buffer name;
  const i64 error = check(subject, address, name, W_OK);
  return error != 0 ? error : replace(subject, name.text(), nullptr, XATTR_REPLACE);
}

// With no room, the program asks only how much it needs.
i64 tell(const Buffer& answer, u64 address, u64 room) {
  if (answer.failed()) return -ENOMEM;
  if (room != 0 && room < answer.size()) return -ERANGE;
  return room == 0 || copy_to_program(address, answer.data(), answer.size()) ? static_cast<i64>(answer.size())
                                                                             : -EFAULT;
}

i64 get(const Subject& subject, const Syscall& call) {
  Buffer name;
  if (const i64 error = check(subject, call[1], name, R_OK)) return error;
  std::optional<Buffer> value;
  for_each_attribute(*subject.inode, [&](const Attribute& each) {
    if (each.name == name.text()) value.emplace(each.value);
  });
  return value ? tell(*value, call[2], call[3]) : -ENODATA;
}

i64 list(const Subject& subject, u64 address, u64 room) {
  if (subject.error != 0 || subject.host() != nullptr)
    return subject.error != 0 ? subject.error : -EOPNOTSUPP;
  Buffer names;
  if (subject.inode)
    for_each_attribute(*subject.inode, [&](const Attribute& each) {
      names.append({each.name.data(), each.name.size() + 1});
    });
  return tell(names, address, room);
}

}  // namespace

// Each call comes in three forms: by path, by path without following a link, and by descriptor.
Outcome extended_attribute_syscall(const Syscall& call) {
  if (call.number < __NR_setxattr || call.number > __NR_fremovexattr) return std::nullopt;
  const u64 form = (call.number - __NR_setxattr) % 3;
  const Subject subject = form == 2
                              ? Subject::of_open_file(call.integer(0))
                              : Subject::of_path(AT_FDCWD, call[0], form == 1 ? AT_SYMLINK_NOFOLLOW : 0);
  switch (call.number - form) {
    case __NR_setxattr:
      return set(subject, call);
    case __NR_getxattr:
      return get(subject, call);
    case __NR_listxattr:
      return list(subject, call[1], call[2]);
    default:
      return remove(subject, call[1]);
  }
}

}  // namespace farseal::kernel
