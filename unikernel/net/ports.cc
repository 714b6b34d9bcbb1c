#include "unikernel/net/ports.h"

#include <algorithm>
#include <utility>

#include "unikernel/machine/cpu.h"

namespace farseal::kernel {
namespace {

constexpr u32 spare_ports = last_spare_port + 1 - first_spare_port;

constinit std::array<List<PortClaim>, 1024> claims;
u32 last_tcp_choice;

bool overlap(const Binding& one, const Binding& other) {
  return one.protocol == other.protocol && one.local.port == other.local.port &&
         (one.covers(other.local.address) || other.covers(one.local.address));
}

bool is_unused(const Binding& wanted) {
  return claims[wanted.local.port % claims.size()].find(
             [&](const PortClaim& other) { return overlap(wanted, other.binding); }) == nullptr;
}

// UDP's are hard to guess, for the sake of DNS. TCP's go round, since a peer may remember a recent one.
bool choose_port(Binding& binding) {
  u32 random = random_word() % spare_ports;
  if (last_tcp_choice == 0) last_tcp_choice = random;
  u32& choice = binding.protocol == Protocol::tcp ? last_tcp_choice : random;
  for (u32 tries = 0; tries < spare_ports; ++tries) {
    binding.local.port = first_spare_port + ++choice % spare_ports;
    if (is_unused(binding)) return true;
  }
  return false;
}

}  // namespace

bool Binding::covers(const IpAddress& address) const {
  if (!local.address.is_any()) return address == local.address;
  return local.address.is_v4() ? address.is_v4() : !address.is_v4() || !only_v6;
}

List<PortClaim>& PortClaim::near(u16 port) { return claims[port % claims.size()]; }

bool PortClaim::has_rival() const {
  return near(binding.local.port).find([&](const PortClaim& other) {
    return &other != this && overlap(binding, other.binding) &&
           !(binding.reuses_port && other.binding.reuses_port) &&
           !(binding.reuses_address && other.binding.reuses_address && other.listener == nullptr);
  }) != nullptr;
}

bool PortClaim::take(const Binding& wanted) {
  const Binding old = std::exchange(binding, wanted);
  const bool is_free = wanted.local.port == 0 ? choose_port(binding) : !has_rival();
  if (is_free) share(binding);
  if (!is_free) binding = old;
  return is_free;
}

bool PortClaim::take(Protocol protocol, Endpoint wanted) { return take({protocol, IpEndpoint::v4(wanted)}); }

void PortClaim::share(const Binding& wanted) {
  binding = wanted;
  near(binding.local.port).push_back(*this);
}

void PortClaim::release() { near(binding.local.port).remove(*this); }

bool PortClaim::receives(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote) const {
  return (listener != nullptr || udp_port != nullptr) && binding.protocol == protocol &&
         binding.local.port == local.port && binding.covers(local.address) && (!peer || peer == remote);
}

PortClaim* PortClaim::best_receiver(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote) {
  PortClaim* best = nullptr;
  u64 best_rank = 0;
  for_each_receiver(protocol, local, remote, [&](PortClaim& claim) {
    const IpAddress& address = claim.binding.local.address;
    const u64 fit = (claim.peer ? 4 : 0) + (address.is_any() ? 0 : 2) + (address.is_v4() ? 1 : 0);
    const u64 lot =
        claim.binding.reuses_port ? hash_of(local.port, remote, reinterpret_cast<u64>(&claim)) : 0;
    const u64 rank = fit << 32 | lot >> 32;
    if (rank >= best_rank) best = &claim;
    best_rank = std::max(best_rank, rank);
  });
  return best;
}

}  // namespace farseal::kernel
