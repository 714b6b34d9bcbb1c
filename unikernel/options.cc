#include "unikernel/options.h"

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

std::optional<u64> count_up_to(Value text, u64 most) {
  const std::optional<u64> number = parse_whole_number(text);
  return number && *number >= 1 && *number <= most ? number : std::nullopt;
}

std::optional<u32> parse_unicast(Value text) {
  const std::optional<u32> address = parse_address(text);
  return address && is_unicast(*address) ? address : std::nullopt;
}

bool add_node(Value text, Options& options) {
  const Value scheme = text.starts_with("rdma://") ? "rdma://" : "tcp://";
  if (!text.starts_with(scheme)) return false;
  text.remove_prefix(scheme.size());
  Endpoint node;
  if (!set(node.address, parse_unicast(take_until(text, ':'))) || !set(node.port, count_up_to(text, 65535)))
    return false;
  options.nodes.add(options.nodes.empty() ? "" : ",", scheme, describe(node));
  return true;
}

// As with any other option, a later list replaces an earlier one.
bool set_nodes(Value text, Options& options) {
  options.nodes = {};
  do {
    if (!add_node(take_until(text, ','), options)) return false;
  } while (!text.empty());
  return options.paging.set("memnode", options.nodes.view()).empty();
}

bool set_credential(Value text, Options& options) {
  const Value name = take_until(text, ':');
  if (name.empty() || name.size() > wire::longest_tenant_name) return false;
  options.tenant = {};
  std::ranges::copy(name, options.tenant.begin());
  return wire::parse_secret(text, options.secret);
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

// The options of the machine, and the two paging options that the kernel takes in a form of its own.
constexpr std::array kernel_options{
    Option{"memnode", "tcp://IPV4:PORT or rdma://IPV4:PORT, or several with commas between them", set_nodes},
    Option{"credential", "NAME:SECRET, with 32 or 64 hexadecimal digits", set_credential},
    Option{"ip", "dhcp, or an address with its prefix such as 10.0.2.15/24", set_ip},
    Option{"mac", "a port's address, such as 52:54:00:12:34:56",
           [](Value text, Options& to) { return (to.mac = parse_mac(text)).has_value(); }},
    Option{"gateway", "an IPv4 address",
           [](Value text, Options& to) { return set(to.addressing.gateway, parse_unicast(text)); }},
    Option{"dns", "an IPv4 address",
           [](Value text, Options& to) { return set(to.addressing.name_server, parse_unicast(text)); }},
    Option{"outbound", "on or off",
           [](Value text, Options& to) { return (to.outbound = text == "on") || text == "off"; }},
    Option{"announce", "on or off",
           [](Value text, Options& to) { return (to.announce = text == "on") || text == "off"; }},
    Option{"listen", "a port from 1 to 65535",
           [](Value text, Options& to) { return set(to.listen_port, count_up_to(text, 65535)); }},
    // The kernel has chosen its console by now, so that errors here can reach it.
    Option{"console", "com1, com2, com3 or com4",
           [](Value text, Options& /*to*/) { return parse_serial_port(text).has_value(); }},
    Option{"cpus", "a number from 1 to 64",
           [](Value text, Options& to) { return set(to.cpus, count_up_to(text, max_cores)); }},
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
    const auto* option = std::ranges::find(kernel_options, name, &Option::name);
    if (option == kernel_options.end()) {
      if (const Text fault = options.paging.set(name, value); !fault.empty())
        return Text("on the kernel's command line, ", fault);
    } else if (!option->parse(value, options)) {
      return Text("on the kernel's command line, ", name, " takes ", option->wanted);
    }
  }
  return options.paging.check();
}

}  // namespace farseal::kernel
