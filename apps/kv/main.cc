// The example key-value store, as a shell: a command on each line of standard input, and an answer to each.
#include <iostream>

#include "apps/kv/store.h"
#include "base/posix/error.h"
#include "base/quantities.h"

namespace farseal::kv {
namespace {

constexpr const char* usage =
    "usage: kv --memnode URL [--credential FILE] [--chunk-size SIZE] [--allocation onesided|rpc]\n"
    "commands: put KEY VALUE, get KEY, delete KEY, stats\n";

std::string_view take_word(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(std::min(word.size() + 1, line.size()));
  return word;
}

std::string answer(Store& store, std::string_view line) {
  const std::string_view command = take_word(line);
  const std::string_view key = take_word(line);
  if (command == "put" && !key.empty()) {
    store.put(key, line);
    return "ok";
  }
  if (command == "get" && !key.empty() && line.empty()) {
    const std::optional<std::string> value = store.get(key);
    return value ? "value " + *value : "not found";
  }
  if (command == "delete" && !key.empty() && line.empty()) return store.erase(key) ? "ok" : "not found";
  if (command == "stats" && key.empty())
    return Text(store.size(), " records in ", store.remote_bytes(), " bytes").c_str();
  posix::fail("the commands are put KEY VALUE, get KEY, delete KEY and stats");
}

int run(std::span<char*> words) {
  farseal_options options = FARSEAL_OPTIONS_INIT;
  const char* chunk_size = "16K";
  const std::map<std::string_view, const char**> flags{{"--memnode", &options.memnodes},
                                                       {"--credential", &options.credential},
                                                       {"--allocation", &options.allocation},
                                                       {"--chunk-size", &chunk_size}};
  for (; words.size() >= 2 && flags.contains(words[0]); words = words.subspan(2))
    *flags.at(words[0]) = words[1];
  std::string lowered = chunk_size;
  for (char& character : lowered) character = static_cast<char>(std::tolower(static_cast<u8>(character)));
  const u64 chunk_bytes = parse_size(lowered).value_or(0);
  if (!words.empty() || options.memnodes == nullptr || chunk_bytes == 0) {
    std::cerr << usage;
    return 2;
  }

  Store store(options, chunk_bytes);
  int status = 0;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    try {
      std::cout << answer(store, line) << std::endl;
    } catch (const std::runtime_error& error) {
      std::cout << "error: " << error.what() << std::endl;
      status = 1;
    }
  }
  return status;
}

}  // namespace
}  // namespace farseal::kv

int main(int count, char** words) {
  try {
    return farseal::kv::run({words + 1, words + count});
  } catch (const std::exception& error) {
    std::cerr << "farseal: " << error.what() << "\n";
    return 1;
  }
}
