// Where a client finds an SMT-ticket. Calls throw a sentence, and none checks the ticket itself.
#pragma once

#include <string>

#include "extensions/smt/packet.h"

namespace farseal::smt {

// From a file, or from dns:NAME or dns:NAME@ADDRESS:PORT.
Bytes fetch_ticket(const std::string& source);

// The first among a DNS answer's TXT records. `name` is for the messages.
Bytes ticket_in_answer(std::span<const u8> answer, const std::string& name);

}  // namespace farseal::smt
