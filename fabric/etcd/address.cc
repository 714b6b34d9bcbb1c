#include "fabric/etcd/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/posix/error.h"
#include "fabric/etcd/pool.h"

namespace farseal::pool {
namespace {

constexpr std::string_view scheme = "etcd://";
constexpr u16 default_port = 2379;
constexpr size_t longest_word = 253;  // as DNS has it

// Nothing in such a word means anything to libcurl's URL parser, or separates the parts of a key.
bool is_plain_word(std::string_view word) {
  return !word.empty() && word.size() <= longest_word && std::all_of(word.begin(), word.end(), [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '-' || c == '_';
  });
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool is_bracketed_ipv6(std::string_view host) {
  in6_addr unused{};
  return host.starts_with('[') && host.ends_with(']') &&
         inet_pton(AF_INET6, std::string(host.substr(1, host.size() - 2)).c_str(), &unused) == 1;
}

template <typename... Parts>
[[noreturn]] void reject(const std::string& url, const Parts&... why) {
  posix::fail("'", Text(url), "' is not a pool: ", why...,
              "; the form is etcd://HOST[:PORT][,HOST[:PORT]...][/NAME]");
}

std::string parse_endpoint(const std::string& url, std::string_view text) {
  const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  if (!is_plain_word(host) && !is_bracketed_ipv6(host)) reject(url, "'", Text(host), "' is not a host");
  u16 port = default_port;
  if (colon != std::string_view::npos) {
    const std::string_view digits = text.substr(colon + 1);
    const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), port);
    if (error != std::errc{} || stop != digits.end() || port == 0)
      reject(url, "'", Text(digits), "' is not a port");
  }
  return std::string(host) + ":" + std::to_string(port);
}

}  // namespace

Address Address::parse(const std::string& url) {
  std::string_view hosts = trimmed(url);
  const auto same = [](unsigned char given, char wanted) { return std::tolower(given) == wanted; };
  if (!std::ranges::equal(hosts.substr(0, scheme.size()), scheme, same)) reject(url, "the scheme is wrong");
  hosts.remove_prefix(scheme.size());
  Address address{.endpoints = {}, .name = "default"};
  if (const size_t slash = hosts.find('/'); slash != std::string_view::npos) {
    if (slash + 1 < hosts.size()) address.name = hosts.substr(slash + 1);
    hosts = hosts.substr(0, slash);
  }
  if (!is_plain_word(address.name)) reject(url, "a name has only letters, digits, '.', '-' and '_'");
  for (size_t start = 0; start <= hosts.size();) {
    const size_t end = std::min(hosts.find(',', start), hosts.size());
    address.endpoints.push_back(parse_endpoint(url, trimmed(hosts.substr(start, end - start))));
    start = end + 1;
  }
  return address;
}

void check_url(const std::string& url) { Address::parse(url); }

}  // namespace farseal::pool
