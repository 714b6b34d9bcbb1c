// The values of the paging options for one pager. Freestanding, since the kernel parses its command line with
// it.
#pragma once

#include <algorithm>

#include "base/text.h"
#include "fabric/rnic/nic_model.h"
#include "launch/option_table.h"

namespace farseal::launch {

// Null if the table has none of that name.
constexpr const Option* find_option(std::string_view name) {
  const auto* found = std::ranges::find(option_table, name, &Option::name);
  return found != option_table.end() ? found : nullptr;
}

// The name of an option whose type is from `First` to `Last`. Any other name does not compile.
template <Type First, Type Last>
struct OptionName {
  consteval OptionName(const char* name) {
    while (option_table.at(index).name != name) ++index;
    if (option_table[index].type < First || option_table[index].type > Last) __builtin_trap();
  }

  size_t index = 0;
};

// The option's value as a user would type it, such as 256M. Not for text.
Text format_value(const Option& option, u64 number);
// What the option takes, such as "a size from 256K to 8T". Not for text.
Text describe_values(const Option& option);

// A call that returns Text gives a sentence that says what is wrong, or nothing if all is well.
class Options {
 public:
  // A command's messages spell options as --name, and it refuses an option that would have no effect. A
  // program may fill in every field, whether or not it is used.
  enum class Source : u8 { program, command };

  explicit constexpr Options(Host host, Source source = Source::program) : host_(host), source_(source) {
    for (size_t index = 0; index < values_.size(); ++index)
      values_[index].number = option_table[index].initial;
  }

  // Text is borrowed, so it must outlive this object. An empty one is as if it had not been given.
  [[nodiscard]] Text set(std::string_view name, std::string_view value);
  // The rules between options, once all are set.
  [[nodiscard]] Text check() const;

  u64 number(OptionName<Type::size, Type::count> name) const { return values_[name.index].number; }
  template <typename Enum>
  Enum choice(OptionName<Type::choice, Type::choice> name) const {
    return static_cast<Enum>(values_[name.index].number);
  }
  std::string_view text(OptionName<Type::nodes, Type::output_file> name) const {
    return values_[name.index].text;
  }
  bool is_given(OptionName<Type::size, Type::output_file> name) const { return values_[name.index].is_given; }

  // For a value that Farseal itself has settled on. Nothing is checked.
  void put(OptionName<Type::size, Type::choice> name, auto value) {
    values_[name.index] = {static_cast<u64>(value), {}, true};
  }
  // Replaces each text that was given with `replace(option, text)`.
  void replace_texts(auto replace) {
    for (size_t index = 0; index < values_.size(); ++index) {
      Value& value = values_[index];
      if (value.text.empty()) continue;
      value.text = replace(option_table[index], value.text);
      value.is_given = !value.text.empty();
    }
  }

  Host host() const { return host_; }
  // Unlike the text that gave it, the model outlives replace_texts().
  const rnic::NicModel& nic_model() const { return nic_model_; }
  // Whether the software RNIC is to hold transfers back. If so, none may go past it.
  bool delays_transfers() const { return !rnic::NicTimeline(nic_model_, number("link-delay")).is_instant(); }

  // False where the pages go to the embedded memory node.
  bool uses_network() const;
  // Calls `visit` with each address in `memnode`.
  void for_each_node(auto visit) const {
    for (std::string_view rest = text("memnode"); !rest.empty();) {
      const std::string_view item(rest.begin(), std::ranges::find(rest, ','));
      if (!trimmed(item).empty()) visit(trimmed(item));
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    }
  }
  // How long a memory node on the network is waited for when no other can take its place.
  u64 outage_ns() const { return is_given("timeout") ? number("timeout") : default_outage_ns; }

 private:
  struct Value {
    u64 number = 0;  // for a choice, its place among the names
    std::string_view text;
    bool is_given = false;
  };

  static std::string_view trimmed(std::string_view text);
  Text spelled(std::string_view name) const { return Text(source_ == Source::command ? "--" : "", name); }
  Text check_nodes() const;
  Text check_unused() const;

  Host host_;
  Source source_;
  std::array<Value, option_table.size()> values_{};
  rnic::NicModel nic_model_;
};

}  // namespace farseal::launch
