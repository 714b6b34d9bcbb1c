// How the node's log says whom it has refused, and why.
#pragma once

#include "fabric/wire/messages.h"
#include "memnode/account.h"

namespace farseal::memnode {

std::string host_of_peer(int socket);
// "tenant NAME at HOST". `name` may be whatever a stranger sent.
std::string describe_peer(std::string_view name, const std::string& host);

// A clause about the peer.
const char* why_refused(wire::Reason reason);

// Counts and logs that `peer` was refused memory.
void note_shortage(Account& account, const std::string& peer, wire::Shortage shortage);

}  // namespace farseal::memnode
