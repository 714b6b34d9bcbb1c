// Reads untrusted JSON.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

namespace farseal::pool {

using Json = nlohmann::json;

// Returns null if the text is not JSON, or has too many values. Their number is bounded because a parsed
// value takes far more memory than its text.
inline Json parse_json(std::string_view text) {
  constexpr std::ptrdiff_t most_values = 32768;
  const auto starts_value = [](char c) { return c == '[' || c == '{' || c == ','; };
  if (std::count_if(text.begin(), text.end(), starts_value) > most_values) return nullptr;
  Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (parsed.is_discarded()) return nullptr;
  return parsed;
}

// Null if there is no such member.
inline const Json& member(const Json& object, const char* name) {
  static const Json* const null = new Json;  // never destroyed, since a task may run while the process exits
  const auto found = object.find(name);
  return found == object.end() ? *null : *found;
}

// Empty if there is no such string.
inline std::string string_member(const Json& object, const char* name) {
  const Json& found = member(object, name);
  return found.is_string() ? found.get<std::string>() : std::string();
}

// Returns whether the text is safe to show on a terminal.
inline bool is_printable(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace farseal::pool
