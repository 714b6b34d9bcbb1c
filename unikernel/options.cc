#include "unikernel/options.h"

#include "base/names.h"
#include "base/quantities.h"
#include "fabric/wire/tenant.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/machine/serial_ports.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

using Value = std::string_view;

template <typename Field, typename Parsed>
bool set(Field& field, std::optional<Parsed> parsed) {
  if (parsed) field = static_cast<Field>(*parsed);
  return parsed.has_value();
}

std::optional<u64> within(std::optional<u64> number, u64 least, u64 most) {
  return number && *number >= least && *number <= most ? number : std::nullopt;
}

std::optional<u64> count_up_to(Value text, u64 most) { return within(parse_whole_number(text), 1, most); }

std::optional<u32> parse_unicast(Value text) {
  const std::optional<u32> address = parse_address(text);
  return address && is_unicast(*address) ? address : std::nullopt;
}

bool set_node(Value text, Options& options) {
  constexpr Value scheme = "tcp://";
  if (!text.starts_with(scheme)) return false;
  text.remove_prefix(scheme.size());
  return set(options.node.address.address, parse_unicast(take_until(text, ':'))) &&
         set(options.node.address.port, count_up_to(text, 65535));
}

bool set_credential(Value text, Options& options) {
  const Value name = take_until(text, ':');
  if (name.empty() || name.size() > wire::longest_tenant_name) return false;
  options.node.tenant = {};
  std::ranges::copy(name, options.node.tenant.begin());
  return wire::parse_secret(text, options.node.secret);
}

bool set_ip(Value text, Options& options) {
  options.addressing.address = 0;
  return text == "dhcp" || (set(options.addressing.address, parse_unicast(take_until(text, '/'))) &&
                            set(options.addressing.prefix, count_up_to(text, 32)));
}

struct Option {
  Value name;
  const char* wanted;
  bool (*parse)(Value text, Options& options);
};

constexpr std::array all_options{
    Option{"memnode", "tcp://IPV4:PORT", set_node},
    Option{"credential", "NAME:SECRET, with 32 or 64 hexadecimal digits", set_credential},
    Option{"ip", "dhcp, or an address with its prefix such as 10.0.2.15/24", set_ip},
    Option{"gateway", "an IPv4 address",
           [](Value text, Options& to) { return set(to.addressing.gateway, parse_unicast(text)); }},
    Option{"dns", "an IPv4 address",
           [](Value text, Options& to) { return set(to.addressing.name_server, parse_unicast(text)); }},
    Option{"outbound", "on or off",
           [](Value text, Options& to) { return (to.outbound = text == "on") || text == "off"; }},
    Option{"listen", "a port from 1 to 65535",
           [](Value text, Options& to) { return set(to.listen_port, count_up_to(text, 65535)); }},
    // The kernel has chosen its console by now, so that errors here can reach it.
    Option{"console", "com1, com2, com3 or com4",
           [](Value text, Options& /*to*/) { return parse_serial_port(text).has_value(); }},
    Option{"cpus", "a number from 1 to 64",
           [](Value text, Options& to) { return set(to.cpus, count_up_to(text, max_cores)); }},
    Option{"workers", "a number from 1 to 64",
           [](Value text, Options& to) { return set(to.paging.workers, count_up_to(text, max_cores)); }},
    Option{"local", "a size of at least 256k",
           [](Value text, Options& to) {
             return set(to.paging.local_bytes,
                        within(parse_size(text), dilos::smallest_local_bytes, dilos::largest_local_bytes));
           }},
    Option{"memnode-size", "a size such as 8g",
           [](Value text, Options& to) { return set(to.node.most_bytes, parse_size(text)); }},
    Option{"timeout", "a time such as 5s",
           [](Value text, Options& to) {
             to.node.has_timeout = true;
             return set(to.paging.timeout_ns, within(parse_time(text), 1, never));
           }},
    Option{"shed-after", "a time such as 200ms",
           [](Value text, Options& to) { return set(to.paging.shed_after_ns, parse_time(text)); }},
    Option{"fetch", "yield or busy",
           [](Value text, Options& to) {
             return set(to.paging.fetch, parse_name<adios::FetchPolicy>(adios::fetch_names, text));
           }},
    Option{"crypto", "auto, aesni, vaes or none",
           [](Value text, Options& to) {
             return set(to.paging.crypto, parse_name<secure::Crypto>(secure::crypto_names, text));
           }},
    Option{"cipher", "xts-crc64 or aes-gcm",
           [](Value text, Options& to) { return set(to.paging.cipher, secure::parse_cipher(text)); }},
    Option{"freshness", "local or tree",
           [](Value text, Options& to) {
             return set(to.paging.forest.freshness,
                        parse_name<freshness::Freshness>(freshness::freshness_names, text));
           }},
    Option{"tree-depth", "a number from 1 to 4",
           [](Value text, Options& to) {
             return set(to.paging.forest.depth, count_up_to(text, freshness::deepest));
           }},
    Option{"tree-cache", "a size from 4k to 16g",
           [](Value text, Options& to) {
             return set(
                 to.paging.forest.cache_bytes,
                 within(parse_size(text), freshness::smallest_cache_bytes, freshness::largest_cache_bytes));
           }},
    Option{"prefetch", "auto, none, readahead or trend",
           [](Value text, Options& to) {
             return set(to.paging.prefetch, parse_name<dilos::PrefetchPolicy>(dilos::prefetch_names, text));
           }},
};

}  // namespace

Text parse_options(std::span<char> line, Options& options) {
  for (char& character : line) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
    if (character == '\t') character = ' ';
  }
  for (Value rest(line.data(), line.size()); !rest.empty();) {
    Value value = take_until(rest, ' ');
    if (value.empty()) continue;
    const Value name = take_until(value, '=');
    const auto* option = std::ranges::find(all_options, name, &Option::name);
    // A stray space may have cut the secret loose.
    if (option == all_options.end())
      return Text("unknown kernel option ", name.size() <= 16 ? name : "with a long name");
    if (!option->parse(value, options)) return Text("the kernel option ", name, "= takes ", option->wanted);
  }
  return {};
}

}  // namespace farseal::kernel
