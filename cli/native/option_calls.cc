// The table of paging options, as cli/farseal/paging.py reads it. This is a library of its own, so that
// `--help` and `run` load none of the system's libraries that paging needs.
#include <string>

#include "base/posix/error.h"
#include "launch/linux_options.h"

namespace {

using namespace farseal;
using namespace farseal::launch;

constexpr std::array needs_names{"nothing", "network", "tree"};  // in the order of Needs

// No text in the table has a character that JSON would escape.
std::string quoted(std::string_view text) { return '"' + std::string(text) + '"'; }

std::string json_list(const auto& items, auto to_json) {
  std::string list;
  for (const auto& item : items) {
    if (const std::string json = to_json(item); !json.empty()) list += (list.empty() ? "" : ",") + json;
  }
  return "[" + list + "]";
}

std::string json_of(const Option& option) {
  const bool is_text = option.type > Type::choice;
  const bool has_default = !is_text && option.initial_text == nullptr;
  const Text shown = has_default ? format_value(option, option.initial)
                                 : Text(option.initial_text != nullptr ? option.initial_text : "");
  const std::string initial =
      option.type == Type::choice ? quoted(shown.view()) : std::to_string(option.initial);
  const auto if_host = [&](const char* const& name) {
    return (option.hosts >> (&name - host_names.data()) & 1) != 0 ? quoted(name) : "";
  };
  return BoundedText<2000>(
             R"({"name":)", quoted(option.name), R"(,"type":)",
             quoted(type_names[static_cast<size_t>(option.type)]), R"(,"hosts":)",
             json_list(host_names, if_host), R"(,"choices":)", json_list(option.choices, quoted),
             R"(,"default":)", has_default ? initial : "null", R"(,"default_text":)", quoted(shown.view()),
             R"(,"least":)", option.least, R"(,"most":)", option.most, R"(,"values":)",
             quoted(is_text ? "" : describe_values(option).view()), R"(,"needs":)",
             quoted(needs_names[static_cast<size_t>(option.needs)]), R"(,"help":)", quoted(option.help), "}")
      .c_str();
}

}  // namespace

extern "C" {

FARSEAL_API const char* farseal_options_table() {
  static const std::string table = json_list(option_table, json_of);
  return table.c_str();
}

// What is wrong with a command's options, or null. `words` are NAME=VALUE, and end with null.
FARSEAL_API const char* farseal_options_fault(const char* host, const char* const* words) {
  const bool is_good = posix::or_error(false, [&] {
    const auto index = std::ranges::find(host_names, std::string_view(host)) - host_names.begin();
    const Options none(static_cast<Host>(1 << index), Options::Source::command);
    if (const Text fault = options_from(words, none).check(); !fault.empty()) posix::fail(fault);
    return true;
  });
  return is_good ? nullptr : posix::last_error.c_str();
}

// Fills in the NIC model's three numbers. Returns what is wrong with `text`, or null.
FARSEAL_API const char* farseal_options_nic_model(const char* text, rnic::NicModel* model) {
  Options options(boot, Options::Source::command);
  posix::last_error = decltype(posix::last_error)(options.set("nic-model", text));
  *model = options.nic_model();
  return posix::last_error.empty() ? nullptr : posix::last_error.c_str();
}

}  // extern "C"
