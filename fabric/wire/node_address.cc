#include "fabric/wire/node_address.h"

#include <algorithm>
#include <charconv>

#include "base/posix/error.h"

namespace farseal::fabric {
namespace {

constexpr size_t longest_host = 253;

const char* scheme_of(wire::Fabric fabric) { return fabric == wire::Fabric::rdma ? "rdma://" : "tcp://"; }

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

bool may_be_in_host(char letter) {
  constexpr std::string_view others = "abcdefghijklmnopqrstuvwxyz0123456789._-:%";
  return is_capital(letter) || others.find(letter) != others.npos;
}

bool parse_into(NodeAddress& address, std::string_view rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
  rest = rest.substr(0, rest.find_last_not_of(" \t\r\n/") + 1);
  address.fabric = rest.starts_with(scheme_of(wire::Fabric::rdma)) ? wire::Fabric::rdma : wire::Fabric::tcp;
  const std::string_view scheme = scheme_of(address.fabric);
  if (!rest.starts_with(scheme)) return false;
  rest.remove_prefix(scheme.size());

  const size_t colon = rest.rfind(':');
  if (colon == rest.npos) return false;
  const auto [end, error] = std::from_chars(rest.begin() + colon + 1, rest.end(), address.port);
  std::string_view host = rest.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  address.host = host;
  return error == std::errc{} && end == rest.end() && !host.empty() && host.size() <= longest_host &&
         bracketed == (host.find(':') != host.npos) && std::ranges::all_of(host, may_be_in_host);
}

}  // namespace

NodeAddress NodeAddress::parse(std::string_view url) {
  std::string lower(url);
  // What follows an IPv6 address's % is the name of an interface, whose case matters.
  for (char& letter : std::span(lower).first(std::min(lower.find('%'), lower.size())))
    letter = is_capital(letter) ? static_cast<char>(letter | 0x20) : letter;
  NodeAddress address;
  if (!parse_into(address, lower))
    posix::fail("'", url.substr(0, 300),
                "' is not a memory node's address: use tcp://HOST:PORT or rdma://HOST:PORT");
  return address;
}

std::string NodeAddress::url() const {
  const bool bracketed = host.find(':') != std::string::npos;
  return scheme_of(fabric) + (bracketed ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

}  // namespace farseal::fabric
