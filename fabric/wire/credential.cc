#include "fabric/wire/credential.h"

#include <filesystem>
#include <set>

#include "base/quantities.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

// An empty file is more likely an accident than a wish to revoke everybody, so that takes these words.
bool says_no_tenants(const posix::WordFile::Line& line) {
  return line.words == std::vector<std::string>{"no", "tenants"};
}

bool is_regular_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// The unit may stand apart, but not more digits. Bytes have no fractions: 500.000 is somebody's half million.
std::optional<u64> parse_quota(const std::string& number, const std::string& unit) {
  const std::string text = number + unit;
  const bool is_in_bytes = text.find_first_of("kmgt") == std::string::npos;
  if ((!unit.empty() && unit[0] < 'a') || (is_in_bytes && text.find('.') != std::string::npos))
    return std::nullopt;
  return parse_size(text);
}

Credential parse_line(const posix::WordFile& file, const posix::WordFile::Line& line) {
  const std::vector<std::string>& words = line.words;
  if (words.size() < 2 || words.size() > 4) file.reject(line, "expected NAME SECRET, and perhaps a QUOTA");
  if (!is_name(words[0])) {
    file.reject(line, "a name is up to ", wire::longest_tenant_name,
                " letters, digits, dots, dashes and underscores");
  }
  Credential credential{.name = words[0]};
  if (!wire::parse_secret(words[1], credential.secret))
    file.reject(line, "a secret is 32 or 64 hexadecimal digits");
  if (words.size() == 2) return credential;

  const std::optional<u64> quota = parse_quota(words[2], words.size() == 4 ? words[3] : "");
  if (!quota) file.reject(line, "a quota is a size, such as 512M or 1.5G");
  credential.quota_bytes = *quota;
  return credential;
}

}  // namespace

bool is_name(std::string_view word) {
  return word.size() <= wire::longest_tenant_name &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
}

std::vector<Credential> parse_tenants(const posix::WordFile& file) {
  if (file.lines().empty()) file.reject("it names no tenant; `farseal tenant` adds one");
  std::vector<Credential> tenants;
  std::set<std::string> names;
  for (const posix::WordFile::Line& line : file.lines()) {
    if (says_no_tenants(line)) continue;
    tenants.push_back(parse_line(file, line));
    if (!names.insert(tenants.back().name).second) file.reject(line, tenants.back().name, " is listed twice");
  }
  return tenants;
}

std::vector<Credential> read_tenants(const std::string& path) {
  return parse_tenants({"tenants file", path});
}

Credential read_credential(const std::string& path) {
  const posix::WordFile file("credential file", path);
  if (file.lines().size() > 1) file.reject(file.lines()[1], "a credential is one tenant's line, and no more");
  std::vector<Credential> found = parse_tenants(file);
  if (found.empty()) file.reject("it names no tenant");
  // Links are left unresolved, since secrets are often rotated by pointing one elsewhere.
  std::error_code ignored;
  if (is_regular_file(path)) found.front().path = std::filesystem::absolute(path, ignored);
  return found.front();
}

std::optional<Credential> read_again(const Credential& credential) {
  try {
    if (!is_regular_file(credential.path)) return std::nullopt;
    const Credential now = read_credential(credential.path);
    return now.name == credential.name ? std::optional(now) : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;  // the secret that was read at the start may still do
  }
}

}  // namespace farseal::fabric
