#include "unikernel/net/outbound.h"

#include <algorithm>
#include <array>
#include <utility>

#include "unikernel/memory/physical.h"
#include "unikernel/net/stack.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

// The senders of datagrams, in a hash table of fixed size. Each bucket has its latest first.
using Bucket = std::array<u64, 16>;
constexpr unsigned bucket_bits = 13;

Bucket* senders;  // null while outbound traffic is allowed
u64 secret;
bool has_refused;

u64 key_of(u16 own_port, const IpEndpoint& sender) { return hash_of(own_port, sender, secret); }

Bucket& bucket_of(u64 key) { return senders[key >> (64 - bucket_bits)]; }

}  // namespace

void forbid_outbound() {
  secret = random_word();
  senders = reinterpret_cast<Bucket*>(allocate_pages((sizeof(Bucket) << bucket_bits) / page_bytes));
}

void note_datagram(u16 own_port, const IpEndpoint& sender) {
  const NetworkLocked locked;
  if (senders == nullptr || !sender.address.is_unicast() || is_own(sender.address)) return;
  const u64 key = key_of(own_port, sender);
  u64 moving = key;
  for (u64& place : bucket_of(key)) {
    std::swap(place, moving);
    if (moving == key) return;
  }
}

bool may_connect_to(const IpEndpoint& remote) {
  const NetworkLocked locked;
  if (senders == nullptr || is_own(remote.address)) return true;
  if (!std::exchange(has_refused, true))
    report(Text("the program may not call ", describe_ip(remote),
                ": --forward only lets clients in, and --nic lets it call out"));
  return false;
}

bool may_send_datagram(u16 own_port, const IpEndpoint& remote) {
  if (senders == nullptr) return true;
  const NetworkLocked locked;
  const u64 key = key_of(own_port, remote);
  return std::ranges::count(bucket_of(key), key) != 0 || may_connect_to(remote);
}

}  // namespace farseal::kernel
