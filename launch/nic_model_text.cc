#include "launch/nic_model_text.h"

#include <algorithm>

#include "base/quantities.h"
#include "launch/option_table.h"

namespace farseal::launch {
namespace {

// On a slower line, the pages that a pager keeps in flight would outlast the default timeout.
constexpr u64 lowest_megabits = 100;
constexpr u64 highest_megabits = 100'000'000;

// Decimal, and in bits. "100gb" is refused, since it may mean bytes.
std::optional<u64> parse_megabits(std::string_view text) {
  for (const std::string_view suffix : {"bit/s", "bit", "bps"}) {
    if (text.ends_with(suffix)) text.remove_suffix(suffix.size());
  }
  if (text == "0") return 0;
  const std::optional<u64> rate = parse_quantity(text, {{"m", 1}, {"g", 1000}, {"t", 1'000'000}});
  return rate && *rate >= lowest_megabits && *rate <= highest_megabits ? rate : std::nullopt;
}

std::optional<u64> parse_delay(std::string_view text) {
  const std::optional<u64> delay_ns = parse_time(text);
  return delay_ns && *delay_ns <= second_ns ? delay_ns : std::nullopt;
}

struct Part {
  std::string_view name;
  u64 rnic::NicModel::*field;
  std::optional<u64> (*parse)(std::string_view text);
  const char* values;
};

constexpr std::array parts{
    Part{"offload", &rnic::NicModel::offload_ns, parse_delay, "a time up to 1s, such as 1us"},
    Part{"pcie", &rnic::NicModel::pcie_ns, parse_delay, "a time up to 1s, such as 0.9us"},
    Part{"rate", &rnic::NicModel::megabits_per_second, parse_megabits,
         "bits a second from 100M to 100T, or 0 for no limit"}};

// Takes the text before `separator` off the front of `rest`, with that separator.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view taken(rest.begin(), std::ranges::find(rest, separator));
  rest.remove_prefix(std::min(taken.size() + 1, rest.size()));
  return taken;
}

}  // namespace

Text parse_nic_model(std::string_view text, rnic::NicModel& model) {
  Text unspaced;
  for (const char& letter : text) {
    if (static_cast<u8>(letter) > ' ') unspaced.add(std::string_view(&letter, 1));
  }
  model = {};
  std::array<bool, parts.size()> is_given{};
  std::string_view rest = unspaced.view();
  for (bool is_first = true; !rest.empty(); is_first = false) {
    std::string_view value = take_until(rest, ',');
    if (value == "paper" || value == "none") {
      if (!is_first) return Text("takes one preset, before any part: '", value, "' comes too late");
      if (value == "paper") model = rnic::papers_nic;
      continue;
    }
    const std::string_view name = take_until(value, '=');
    const Part* part = std::ranges::find(parts, name, &Part::name);
    if (part == parts.end())
      return Text("takes paper, none, or parts as in offload=1us,pcie=0.9us,rate=100G", not_that(name));
    if (std::exchange(is_given[part - parts.begin()], true)) return Text("has ", name, " twice");
    const std::optional<u64> number = part->parse(value);
    if (!number) return Text(name, " takes ", part->values, not_that(value));
    model.*part->field = *number;
  }
  return {};
}

}  // namespace farseal::launch
