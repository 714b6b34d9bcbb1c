// The records that getdents64() and getdents() give the program.
#pragma once

#include "unikernel/files/transfer.h"

namespace farseal::kernel {

class Listing {
 public:
  enum class Form : u8 { getdents, getdents64 };

  Listing(u64 address, u32 bytes, Form form) : transfer_(address, bytes), form_(form) {}

  size_t room() const { return transfer_.left(); }
  size_t size() const { return transfer_.done(); }
  bool is_empty() const { return size() == 0; }
  // `next` is the position of the entry after it. Returns 0, -EINVAL if it does not fit, or -EFAULT.
  i64 add(std::string_view name, u64 number, u8 type, u64 next);

 private:
  Transfer transfer_;
  Form form_;
};

}  // namespace farseal::kernel
