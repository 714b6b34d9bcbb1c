// The SMT-ticket, in format 1: a server's signed key share, valid for up to an hour. Calls throw on failure.
#pragma once

#include "extensions/smt/credentials.h"

namespace farseal::smt {

inline constexpr u64 longest_ticket_life_s = 3600;

struct Ticket {
  static Bytes issue(const Credentials& server, const pki::PublicKey& share, u64 now_s, u64 life_s);
  // Parses a ticket, and checks its certificate, signature, server name and times.
  static Ticket open(std::span<const u8> bytes, const Credentials& client, const std::string& server_name,
                     u64 now_s);
  void check_time(u64 now_s) const;

  // A ticket's text form is one line, as stored in a file or a TXT record.
  static std::string to_text(std::span<const u8> bytes);
  static Bytes from_text(std::string_view text);

  u64 issued_s = 0;
  u64 expires_s = 0;
  pki::PublicKey share{};
};

}  // namespace farseal::smt
