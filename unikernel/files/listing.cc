#include "unikernel/files/listing.h"

#include <dirent.h>

#include <cerrno>

#include "unikernel/support/views.h"

namespace farseal::kernel {

// The older form has the name where the newer has the type, and the type in its last byte.
i64 Listing::add(std::string_view name, u64 number, u8 type, u64 next) {
  dirent64 record{};
  record.d_ino = number;
  record.d_off = static_cast<off_t>(next);
  record.d_reclen = round_up(offsetof(dirent64, d_name) + name.size() + 1, 8);
  if (name.size() >= sizeof(record.d_name)) return -EOVERFLOW;
  if (record.d_reclen > room()) return -EINVAL;
  const std::span<u8> bytes = bytes_of(record).first(record.d_reclen);
  const bool is_old = form_ == Form::getdents;
  std::ranges::copy(name, &bytes[is_old ? offsetof(dirent64, d_type) : offsetof(dirent64, d_name)]);
  (is_old ? bytes.back() : record.d_type) = type;
  return transfer_.give(bytes) ? 0 : -EFAULT;
}

}  // namespace farseal::kernel
