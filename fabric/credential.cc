#include "fabric/credential.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "fabric/wire/messages.h"

namespace farseal::fabric {
namespace {

bool is_name(const std::string& word) {
  return word.size() <= wire::longest_tenant_name && word != "format" &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
}

// A 256-bit secret is condensed as RFC 4615 does.
bool parse_secret(const std::string& word, wire::Block& secret) {
  std::array<u8, 32> bytes{};
  const size_t size = word.size() / 2;
  if ((word.size() != 32 && word.size() != 64) ||
      word.find_first_not_of("0123456789abcdef") != std::string::npos)
    return false;
  for (size_t index = 0; index < size; ++index)
    std::from_chars(&word[2 * index], &word[2 * index + 2], bytes[index], 16);
  std::copy_n(bytes.begin(), secret.size(), secret.begin());
  if (size > secret.size()) secret = wire::Cmac({}).tag(bytes);
  wipe(bytes.data(), bytes.size());
  return true;
}

std::optional<u64> parse_size(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  std::string_view unit(end, text.end());
  if (const size_t power = unit.empty() ? unit.npos : std::string_view("kmgt").find(unit[0]);
      power != unit.npos) {
    number *= static_cast<double>(kib << 10 * power);
    unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
  }
  if (error != std::errc{} || (!unit.empty() && unit != "b") || !(number >= 0 && number < 0x1p63))
    return std::nullopt;
  return static_cast<u64>(number);
}

Credential parse_line(const posix::TypedFile& file, const posix::TypedFile::Line& line) {
  const std::vector<std::string>& words = line.words;
  if (words.size() < 2 || words.size() > 4) file.reject(line, "expected NAME SECRET, and perhaps a QUOTA");
  if (!is_name(words[0])) {
    file.reject(line, "a name is up to ", wire::longest_tenant_name,
                " letters, digits, dots, dashes and underscores, and is not `format`");
  }
  Credential credential{.name = words[0]};
  if (!parse_secret(words[1], credential.secret))
    file.reject(line, "a secret is 32 or 64 hexadecimal digits");
  if (words.size() == 2) return credential;

  // The unit may stand apart, but not more digits.
  const bool has_unit_apart = words.size() == 4 && words[3][0] >= 'a';
  const auto quota = parse_size(has_unit_apart ? words[2] + words[3] : words[2]);
  if (!quota || (words.size() == 4 && !has_unit_apart))
    file.reject(line, "a quota is a size, such as 512M or 1.5G");
  credential.quota_bytes = *quota;
  return credential;
}

}  // namespace

std::vector<Credential> parse_tenants(const posix::TypedFile& file) {
  if (file.lines().empty()) file.reject("it names no tenant; `farseal tenant` adds one");
  std::vector<Credential> tenants;
  std::set<std::string> names;
  for (const posix::TypedFile::Line& line : file.lines()) {
    tenants.push_back(parse_line(file, line));
    if (!names.insert(tenants.back().name).second) file.reject(line, tenants.back().name, " is listed twice");
  }
  return tenants;
}

std::vector<Credential> read_tenants(const std::string& path) {
  return parse_tenants({"tenants file", path});
}

Credential read_credential(const std::string& path) {
  const posix::TypedFile file("credential file", path);
  if (file.lines().size() > 1) file.reject(file.lines()[1], "a credential is one tenant's line, and no more");
  return parse_tenants(file).front();
}

}  // namespace farseal::fabric
