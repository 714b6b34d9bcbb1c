// TLS 1.3's key derivation, from OpenSSL. Calls throw on failure.
#pragma once

#include <array>
#include <string_view>

#include "extensions/smt/packet.h"

namespace farseal::smt {

// The values are TLS's cipher suite numbers.
enum class Suite : u16 { aes_128_gcm = 0x1301, aes_256_gcm = 0x1302 };

constexpr size_t key_bytes_of(Suite suite) { return suite == Suite::aes_128_gcm ? 16 : 32; }
constexpr size_t hash_bytes_of(Suite suite) { return suite == Suite::aes_128_gcm ? 32 : 48; }

class Secret {
 public:
  explicit Secret(size_t size = 0) : size_(size) {}
  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = default;
  ~Secret() { wipe(bytes_.data(), bytes_.size()); }

  std::span<u8> bytes() { return std::span(bytes_).first(size_); }
  std::span<const u8> bytes() const { return std::span(bytes_).first(size_); }

 private:
  std::array<u8, 48> bytes_{};
  size_t size_;
};

Secret extract(Suite suite, std::span<const u8> salt, std::span<const u8> material);
// A `length` of 0 means the length of the suite's hash.
Secret expand_label(Suite suite, const Secret& secret, std::string_view label, size_t length = 0);

// What a handshake agrees on.
struct TrafficSecrets {
  Suite suite;
  Secret client;
  Secret server;

  static TrafficSecrets from(Suite suite, const Secret& master) {
    return {suite, expand_label(suite, master, "smt c traffic"),
            expand_label(suite, master, "smt s traffic")};
  }
};

}  // namespace farseal::smt
