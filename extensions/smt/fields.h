// Writes and reads the fields of a handshake message or a ticket, most significant byte first.
#pragma once

#include "base/posix/error.h"
#include "extensions/smt/packet.h"

namespace farseal::smt {

struct FieldWriter {
  template <typename Number>
  FieldWriter& number(Number value) {
    bytes.resize(bytes.size() + sizeof(value));
    store_big(&bytes[bytes.size() - sizeof(value)], value);
    return *this;
  }
  FieldWriter& raw(std::span<const u8> field) {
    bytes.insert(bytes.end(), field.begin(), field.end());
    return *this;
  }
  // Writes the field after its two-byte length.
  FieldWriter& counted(std::span<const u8> field) {
    if (field.size() > 0xffff) posix::fail("a certificate is too long");
    return number(static_cast<u16>(field.size())).raw(field);
  }

  Bytes bytes;
};

// A read beyond the end of the bytes throws.
class FieldReader {
 public:
  explicit FieldReader(std::span<const u8> bytes) : whole_(bytes) {}

  std::span<const u8> raw(size_t size) {
    if (!fits_within(used_, size, whole_.size())) posix::fail("it is cut short");
    return whole_.subspan(std::exchange(used_, used_ + size), size);
  }
  template <typename Number>
  Number number() {
    return load_big<Number>(raw(sizeof(Number)).data());
  }
  std::span<const u8> counted() { return raw(number<u16>()); }
  std::span<const u8> so_far() const { return whole_.first(used_); }
  std::span<const u8> rest() { return raw(whole_.size() - used_); }

 private:
  std::span<const u8> whole_;
  size_t used_ = 0;
};

inline std::span<const u8> bytes_in(std::string_view text) {
  return {reinterpret_cast<const u8*>(text.data()), text.size()};
}

}  // namespace farseal::smt
