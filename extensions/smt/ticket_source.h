// Fetches an SMT-ticket for a client. Calls throw on failure, and leave the ticket's checks to Ticket::open.
#pragma once

#include <string>

#include "extensions/smt/packet.h"

namespace farseal::smt {

// `source` is a file's path, dns:NAME or dns:NAME@ADDRESS:PORT.
Bytes fetch_ticket(const std::string& source);

// Returns the first ticket among a DNS answer's TXT records. `name` is used only in error messages.
Bytes ticket_in_answer(std::span<const u8> answer, const std::string& name);

}  // namespace farseal::smt
