// Reads DWARF's encodings from bytes that may be damaged.
#pragma once

#include <span>

#include "base/bytes.h"

namespace farseal::unwind {

// A read past the end gives zero and fails the cursor for good, so callers check once, after a run of reads.
class Cursor {
 public:
  Cursor() = default;
  // `address` is where the first byte is linked, which relative pointers are counted from.
  explicit Cursor(std::span<const u8> bytes, u64 address = 0) : bytes_(bytes), address_(address) {}

  bool failed() const { return failed_; }
  bool at_end() const { return position_ == bytes_.size(); }
  u64 position() const { return position_; }
  u64 address() const { return address_ + position_; }
  std::span<const u8> rest() const { return bytes_.subspan(position_); }

  void fail() {
    failed_ = true;
    position_ = bytes_.size();
  }

  void seek(u64 position) {
    if (failed_ || position > bytes_.size()) return fail();
    position_ = position;
  }

  // The next `count` bytes, which this cursor steps over.
  Cursor take(u64 count) {
    if (!fits_within(position_, count, bytes_.size())) fail();
    if (failed_) return *this;
    const Cursor part(bytes_.subspan(position_, count), address());
    position_ += count;
    return part;
  }

  Cursor from(u64 position) const {
    Cursor moved = *this;
    moved.seek(position);
    return moved;
  }

  template <typename Value>
  Value read() {
    Value value{};
    if (!fits_within(position_, sizeof(value), bytes_.size())) {
      fail();
      return value;
    }
    __builtin_memcpy(&value, bytes_.data() + position_, sizeof(value));
    position_ += sizeof(value);
    return value;
  }

  // Signed numbers come as u64 too, so that arithmetic on damaged ones wraps.
  template <typename Value>
  u64 number() {
    return static_cast<u64>(read<Value>());
  }
  u64 unsigned_leb() { return leb(false); }
  u64 signed_leb() { return leb(true); }

  // A pointer in one of the DW_EH_PE encodings. An indirect one is not followed.
  u64 pointer(u8 encoding) {
    constexpr u8 base_mask = 0x70, relative_to_itself = 0x10;
    const u64 own_address = address();
    const u64 value = formatted(encoding);
    if ((encoding & base_mask) == relative_to_itself) return own_address + value;
    if ((encoding & base_mask) != 0) fail();
    return value;
  }

  // The same without its base, as lengths are stored.
  u64 formatted(u8 encoding) {
    switch (encoding & 0x0f) {
      case 0x01:
        return unsigned_leb();
      case 0x02:
        return number<u16>();
      case 0x03:
        return number<u32>();
      case 0x09:
        return signed_leb();
      case 0x0a:
        return number<std::int16_t>();
      case 0x0b:
        return number<std::int32_t>();
      case 0x00:
      case 0x04:
      case 0x0c:
        return number<u64>();
      default:
        fail();
        return 0;
    }
  }

 private:
  u64 leb(bool is_signed) {
    u64 value = 0;
    for (unsigned shift = 0; shift < 64;) {
      const u8 byte = read<u8>();
      value |= u64{byte & 0x7fU} << shift;
      shift += 7;
      if ((byte & 0x80) != 0) continue;
      return is_signed && (byte & 0x40) != 0 && shift < 64 ? value | ~u64{0} << shift : value;
    }
    fail();
    return 0;
  }

  std::span<const u8> bytes_;
  u64 address_ = 0;
  size_t position_ = 0;
  bool failed_ = false;
};

}  // namespace farseal::unwind
