#include "apps/command_line.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <limits>
#include <string_view>

namespace farseal::apps {
namespace {

constexpr u64 max_data_bytes = 1024 * gib;

u64 parse_number(const std::string& flag, std::string_view text, u64 least, u64 most) {
  u64 number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || number < least || number > most) {
    throw UsageError(flag + " takes a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most) + ", not '" + std::string(text) + "'");
  }
  return number;
}

Flag size_flag(DataSet& data) {
  return {"--size", "BYTES", [&data](const std::string& value) {
            data.bytes = parse_number("--size", value, 1, max_data_bytes);
            data.bytes_given = true;
          }};
}

void parse_flags(int argc, char** argv, const std::vector<Flag>& flags) {
  for (int at = 1; at < argc; at += 2) {
    const std::string name = argv[at];
    const auto flag = std::find_if(flags.begin(), flags.end(), [&](const Flag& f) { return f.name == name; });
    if (flag == flags.end()) throw UsageError("unknown flag '" + name + "'");
    if (at + 1 == argc) throw UsageError(name + " needs a value");
    flag->set(argv[at + 1]);
  }
}

}  // namespace

Flag number_flag(const std::string& name, u64 least, u64 most, u64& number) {
  return {name, "N",
          [=, &number](const std::string& value) { number = parse_number(name, value, least, most); }};
}

Flag text_flag(const std::string& name, const std::string& value_name, std::string& text) {
  return {name, value_name, [&text](const std::string& value) { text = value; }};
}

int run_command(const char* name, int argc, char** argv, std::vector<Flag> flags,
                const std::function<void(const DataSet&)>& work) {
  DataSet data;
  flags.insert(flags.begin(),
               {size_flag(data), number_flag("--seed", 0, std::numeric_limits<u64>::max(), data.seed)});
  try {
    parse_flags(argc, argv, flags);
    work(data);
    return 0;
  } catch (const UsageError& error) {
    std::string usage = name;
    for (const Flag& flag : flags) usage += " [" + flag.name + " " + flag.value_name + "]";
    std::fprintf(stderr, "farseal: %s (usage: %s)\n", error.what(), usage.c_str());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "farseal: %s: %s\n", name, error.what());
    return 1;
  }
}

}  // namespace farseal::apps
