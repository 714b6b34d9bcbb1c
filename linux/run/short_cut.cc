#include "linux/run/short_cut.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>

#include "launch/options.h"

namespace farseal::run {
namespace {

bool needs_no_check(const launch::Option& option, const std::string& value) {
  if (option.name != "stats") return option.type <= launch::Type::choice;
  struct stat status {};
  return !value.empty() && value != "--" && !value.ends_with('/') && lstat(value.c_str(), &status) != 0 &&
         errno == ENOENT;
}

}  // namespace

std::optional<std::vector<std::string>> supervisors_arguments(char* const* words) {
  if (const char* config = std::getenv("FARSEAL_CONFIG"); config != nullptr && *config != 0)
    return std::nullopt;
  launch::Options options(launch::run, launch::Options::Source::command);
  std::vector<std::string> arguments;
  for (; *words != nullptr && std::string_view(*words) != "--"; ++words) {
    const std::string_view word = *words;
    const size_t equals = word.find('=');
    if (!word.starts_with("--") || (equals == std::string_view::npos && *++words == nullptr))
      return std::nullopt;
    const std::string_view name = word.substr(0, equals).substr(2);
    const std::string_view value = equals != std::string_view::npos ? word.substr(equals + 1) : *words;
    const launch::Option* option = launch::find_option(name);
    if (option == nullptr || (option->hosts & launch::run) == 0 ||
        !needs_no_check(*option, std::string(value)) || !options.set(name, value).empty())
      return std::nullopt;
    arguments.push_back(std::string(name) + "=" + std::string(value));
  }
  if (*words == nullptr || words[1] == nullptr || !options.check().empty()) return std::nullopt;
  for (; *words != nullptr; ++words) arguments.emplace_back(*words);
  return arguments;
}

}  // namespace farseal::run
