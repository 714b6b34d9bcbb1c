#include "launch/options.h"

#include "base/quantities.h"
#include "launch/nic_model_text.h"

namespace farseal::launch {
namespace {

constexpr std::string_view embedded_node = "shm://";
constexpr u64 shortest_network_timeout_ns = 10 * millisecond_ns;
constexpr u64 longest_network_timeout_ns = 168 * hour_ns;

// As messages name the hosts, in the order of host_names.
constexpr std::array host_titles{"the library", "`run`", "`boot`, `serve`, `sweep`", "`image --iso`",
                                 "`disk`, `swap`"};
static_assert(host_titles.size() == host_names.size());

// In the largest unit that leaves a whole number.
Text format_quantity(u64 number, std::initializer_list<std::pair<const char*, u64>> units) {
  for (const auto& [name, worth] : units) {
    if (number != 0 && number % worth == 0) return Text(number / worth, name);
  }
  return Text(number);
}

Text format_time(u64 ns) {
  return format_quantity(ns,
                         {{"h", hour_ns}, {"s", second_ns}, {"ms", millisecond_ns}, {"us", 1000}, {"ns", 1}});
}

Text lower_case(std::string_view text) {
  Text lower;
  for (char letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    lower.add(std::string_view(&letter, 1));
  }
  return lower;
}

bool is_embedded(std::string_view node) { return lower_case(node).view() == embedded_node; }

std::optional<u64> parse(const Option& option, std::string_view text) {
  if (option.type == Type::choice) {
    const auto found = std::ranges::find(option.choices, text);
    return found != option.choices.end() ? std::optional<u64>(found - option.choices.begin()) : std::nullopt;
  }
  const std::optional<u64> number = option.type == Type::size   ? parse_size(text)
                                    : option.type == Type::time ? parse_time(text)
                                                                : parse_whole_number(text);
  return number && *number >= option.least && *number <= option.most ? number : std::nullopt;
}

const char* about_unit(const Option& option, std::string_view refused) {
  if (parse_whole_number(refused).value_or(0) == 0) return "";
  return option.type == Type::size   ? "; a bare number is in bytes"
         : option.type == Type::time ? "; a time needs a unit, as in 5s"
                                     : "";
}

Text titles_of(u8 hosts) {
  Text titles;
  for (size_t index = 0; index < host_titles.size(); ++index) {
    if ((hosts >> index & 1) != 0) titles.add(titles.empty() ? "" : ", ", host_titles[index]);
  }
  return titles;
}

}  // namespace

Text format_value(const Option& option, u64 number) {
  if (option.type == Type::choice) return Text(option.choices[number]);
  if (option.type == Type::time) return format_time(number);
  if (option.type == Type::count) return Text(number);
  return format_quantity(number, {{"T", kib * gib}, {"G", gib}, {"M", mib}, {"K", kib}});
}

Text describe_values(const Option& option) {
  if (option.type != Type::choice) {
    return Text("a ", type_names[static_cast<size_t>(option.type)], " from ",
                format_value(option, option.least), " to ", format_value(option, option.most));
  }
  Text names;
  for (const char* name : option.choices) names.add(names.empty() ? "one of " : ", ", name);
  return names;
}

Text Options::set(std::string_view name, std::string_view value) {
  const Option* option = find_option(name);
  if (option == nullptr)
    return name.size() <= longest_quoted ? Text("there is no option ", spelled(name))
                                         : Text("there is no option with so long a name");

  Value given{option->initial, value, !value.empty()};
  if (option->type <= Type::choice) {
    const std::optional<u64> number = parse(*option, lower_case(value).view());
    if (!number)
      return Text(spelled(name), " takes ", describe_values(*option), not_that(value),
                  about_unit(*option, value));
    given = {*number, {}, true};
  }
  rnic::NicModel model = nic_model_;
  if (option->type == Type::nic_model) {
    if (const Text fault = parse_nic_model(lower_case(value).view(), model); !fault.empty())
      return Text(spelled(name), " ", fault);
    if (rnic::NicTimeline(model, 0).is_instant()) given = {};
  }
  // Spelling out a default asks nothing of the host.
  if ((option->hosts & host_) == 0 && (given.number != option->initial || !given.text.empty()))
    return Text(spelled(name), " is not for ", titles_of(host_), ", only for ", titles_of(option->hosts));
  values_[option - option_table.data()] = given;
  nic_model_ = model;
  return {};
}

Text Options::check() const {
  if (const Text fault = check_nodes(); !fault.empty()) return fault;
  const u64 timeout_ns = number("timeout");
  if (number("link-delay") >= timeout_ns)
    return Text(spelled("link-delay"), " must be shorter than ", spelled("timeout"), ", which is ",
                format_time(timeout_ns));
  if (number("link-delay") + nic_model_.offload_ns + nic_model_.pcie_ns >= timeout_ns) {
    return Text("the delays of ", spelled("nic-model"), " and ", spelled("link-delay"),
                " must add up to less than ", spelled("timeout"), ", which is ", format_time(timeout_ns));
  }
  if (uses_network() &&
      (timeout_ns < shortest_network_timeout_ns || timeout_ns > longest_network_timeout_ns)) {
    return Text("on a network, ", spelled("timeout"), " takes a time from ",
                format_time(shortest_network_timeout_ns), " to ", format_time(longest_network_timeout_ns));
  }
  if (is_given("backing") && uses_network())
    return Text(spelled("backing"), " is for the embedded node; `farseal memnode` has its own");
  if (is_given("backing") && !is_given("memnode-size"))
    return Text(spelled("backing"), " needs ", spelled("memnode-size"));
  return source_ == Source::command ? check_unused() : Text();
}

Text Options::check_nodes() const {
  u64 nodes = 0;
  bool has_embedded = false;
  for_each_node([&](std::string_view node) {
    ++nodes;
    has_embedded |= is_embedded(node);
  });
  if (nodes > fabric::max_nodes) return Text("there can be at most ", fabric::max_nodes, " memory nodes");
  Text fault;
  for_each_node([&](std::string_view node) {
    u64 mentions = 0;
    for_each_node([&](std::string_view other) { mentions += other == node ? 1 : 0; });
    if (mentions > 1) fault = Text(spelled("memnode"), " ", node, " is given twice");
  });
  if (!fault.empty()) return fault;
  if (has_embedded && (nodes > 1 || is_given("pool"))) {
    return Text(spelled("memnode"), " ", embedded_node,
                " is the one embedded node, and cannot be one of several or be used with ", spelled("pool"));
  }
  if (!is_given("pool") && number("replicas") > std::max<u64>(nodes, 1)) {
    return Text(spelled("replicas"), " ", number("replicas"), " needs as many ", spelled("memnode"),
                " addresses", host_ == iso ? Text() : Text(", or ", spelled("pool")));
  }
  return {};
}

Text Options::check_unused() const {
  for (size_t index = 0; index < values_.size(); ++index) {
    const Option& option = option_table[index];
    if (!values_[index].is_given) continue;
    if (option.needs == Needs::network && !uses_network())
      return Text(spelled(option.name), " needs --memnode with an address, or --pool");
    if (option.needs == Needs::tree &&
        choice<freshness::Freshness>("freshness") != freshness::Freshness::tree)
      return Text(spelled(option.name), " needs --freshness tree");
  }
  return {};
}

bool Options::uses_network() const {
  bool found = is_given("pool");
  for_each_node([&](std::string_view node) { found |= !is_embedded(node); });
  return found;
}

std::string_view Options::trimmed(std::string_view text) {
  while (!text.empty() && static_cast<u8>(text.front()) <= ' ') text.remove_prefix(1);
  while (!text.empty() && static_cast<u8>(text.back()) <= ' ') text.remove_suffix(1);
  return text;
}

}  // namespace farseal::launch
