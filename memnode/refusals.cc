#include "memnode/refusals.h"

#include <algorithm>

#include "base/posix/socket.h"
#include "memnode/node_log.h"

namespace farseal::memnode {

using wire::Reason;
using wire::Shortage;

std::string host_of_peer(int socket) {
  posix::SocketAddress address;
  return getpeername(socket, address.get(), &address.length) == 0 ? address.host() : "an unknown address";
}

std::string describe_peer(std::string_view name, const std::string& host) {
  std::string safe(name);
  std::ranges::replace_if(
      safe,
      [](char letter) {
        return !fabric::is_name({&letter, 1});
      },
      '?');
  return (name.empty() ? "a program" : "tenant " + safe) + " at " + host;
}

const char* why_refused(Reason reason) {
  switch (reason) {
    case Reason::other_version:
      return "it speaks another version of the protocol";
    case Reason::credential_needed:
      return "it gave no credential";
    case Reason::no_credential_wanted:
      return "it gave a credential, and this node has no tenants file";
    case Reason::wrong_credential:
      return "its secret is wrong";
    case Reason::unknown_session:
      return "it asked for a session that has ended, or was before this node started";
    case Reason::draining:
      return "this node is draining";
    case Reason::too_many_sessions:
      return "there are too many sessions";
    case Reason::fabric:
      return "it asked for RDMA, which this node does not offer at that address";
    case Reason::revoked:
      return "it has been revoked";
  }
  return "";
}

void note_shortage(Account& account, const std::string& peer, Shortage shortage) {
  ++account.refused_allocations;
  Text line("refused memory to ", peer, ": ");
  if (shortage == Shortage::quota) {
    line.add("its quota of ", account.quota_bytes.load(), " bytes is used up");
  } else if (shortage == Shortage::later) {
    line.add("there is none until that of a program that has gone is reclaimed");
  } else {
    line.add(shortage == Shortage::registration ? "no more can be registered" : "this node is full");
  }
  log_refusal(Peer::tenant, line);
}

}  // namespace farseal::memnode
