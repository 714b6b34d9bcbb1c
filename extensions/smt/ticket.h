// The SMT-ticket, in format 1: a server's key share for the next hour, signed. Calls throw a sentence.
#pragma once

#include "extensions/smt/credentials.h"

namespace farseal::smt {

inline constexpr u64 longest_ticket_life_s = 3600;

struct Ticket {
  static Bytes issue(const Credentials& server, const pki::PublicKey& share, u64 now_s, u64 life_s);
  // Checks all of it.
  static Ticket open(std::span<const u8> bytes, const Credentials& client, const std::string& server_name,
                     u64 now_s);
  void check_time(u64 now_s) const;

  // One line, as in a file or a TXT record.
  static std::string to_text(std::span<const u8> bytes);
  static Bytes from_text(std::string_view text);

  u64 issued_s = 0;
  u64 expires_s = 0;
  pki::PublicKey share{};
};

}  // namespace farseal::smt
