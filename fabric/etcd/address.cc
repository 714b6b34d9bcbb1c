#include "fabric/etcd/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/posix/error.h"
#include "fabric/etcd/pool.h"

namespace farseal::pool {
namespace {

constexpr u16 default_port = 2379;
constexpr size_t longest_word = 253;  // as DNS has it

// Nothing in such a word means anything to libcurl's URL parser, or separates the parts of a key.
bool is_plain_word(std::string_view word) {
  return !word.empty() && word.size() <= longest_word && std::all_of(word.begin(), word.end(), [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '-' || c == '_';
  });
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool is_bracketed_ipv6(std::string_view host) {
  in6_addr unused{};
  return host.starts_with('[') && host.ends_with(']') &&
         inet_pton(AF_INET6, std::string(host.substr(1, host.size() - 2)).c_str(), &unused) == 1;
}

bool take_scheme(std::string_view& text, std::string_view scheme) {
  const auto same = [](unsigned char given, char wanted) { return std::tolower(given) == wanted; };
  if (!std::ranges::equal(text.substr(0, scheme.size()), scheme, same)) return false;
  text.remove_prefix(scheme.size());
  return true;
}

void for_each_part(std::string_view text, char separator, const auto& visit) {
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    visit(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
}

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    u8 byte = text[0];
    if (byte == '%' &&
        (text.size() < 3 || std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr != &text[1] + 2))
      return std::nullopt;
    if (byte < ' ') return std::nullopt;
    decoded += static_cast<char>(byte);
    text.remove_prefix(text[0] == '%' ? 3 : 1);
  }
  return decoded;
}

class Parser {
 public:
  explicit Parser(std::string_view url) : url_(trimmed(url)) {}

  Address parse() {
    address_.label = url_.substr(0, url_.find('?'));
    std::string_view hosts = address_.label;
    if (hosts.find('@') != std::string_view::npos) reject(how_to_log_in);
    address_.tls.is_on = take_scheme(hosts, "etcds://");
    if (!address_.tls.is_on && !take_scheme(hosts, "etcd://")) reject("the scheme is wrong", form);
    if (const size_t slash = hosts.find('/'); slash != std::string_view::npos) {
      if (slash + 1 < hosts.size()) address_.name = hosts.substr(slash + 1);
      hosts = hosts.substr(0, slash);
    }
    if (!is_plain_word(address_.name)) reject("a name has only letters, digits, '.', '-' and '_'", form);
    for_each_part(hosts, ',', [this](std::string_view text) { add_endpoint(text); });
    if (address_.label.size() < url_.size()) {
      for_each_part(url_.substr(address_.label.size() + 1), '&',
                    [this](std::string_view text) { set_parameter(text); });
    }
    check_parameters();
    return address_;
  }

 private:
  static constexpr const char* form =
      "; the form is etcd://HOST[:PORT][,HOST[:PORT]...][/NAME], or etcds:// for TLS";
  static constexpr const char* how_to_log_in =
      "a password would be seen there, so log in with ?user=NAME&password-file=FILE";

  // A password may lie before an @, or after a mistyped ?.
  Text quoted(std::string_view part, const char* otherwise) const {
    const bool is_safe =
        url_.find('@') == std::string_view::npos && address_.label.find('=') == std::string::npos;
    return is_safe ? Text("'", part, "'") : Text(otherwise);
  }

  template <typename... Parts>
  [[noreturn]] void reject(const Parts&... why) const {
    posix::fail(quoted(address_.label, "that URL"), " is not a pool: ", why...);
  }

  void add_endpoint(std::string_view text) {
    const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
    const std::string_view host = text.substr(0, colon);
    if (!is_plain_word(host) && !is_bracketed_ipv6(host))
      reject(quoted(host, "a part"), " is not a host", form);
    u16 port = default_port;
    if (colon != std::string_view::npos) {
      const std::string_view digits = text.substr(colon + 1);
      const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), port);
      if (error != std::errc{} || stop != digits.end() || port == 0)
        reject(quoted(digits, "a part"), " is not a port", form);
    }
    address_.endpoints.push_back(std::string(host) + ":" + std::to_string(port));
  }

  void set_parameter(std::string_view text) {
    const std::map<std::string_view, std::string*> fields{{"cacert", &address_.tls.cacert},
                                                          {"cert", &address_.tls.cert},
                                                          {"key", &address_.tls.key},
                                                          {"user", &address_.user},
                                                          {"password-file", &address_.password_file}};
    const std::string_view name = text.substr(0, text.find('='));
    if (name == "password") reject(how_to_log_in);
    const auto field = fields.find(name);
    if (field == fields.end()) reject("its parameters can be cacert, cert, key, user and password-file");
    if (!field->second->empty()) reject(name, " is given twice");
    const std::optional<std::string> value =
        percent_decoded(text.substr(std::min(name.size() + 1, text.size())));
    if (!value) reject(name, " has a control character, or a % that is not written as %25");
    if (value->empty()) reject(name, " has no value");
    *field->second = *value;
  }

  void check_parameters() const {
    const Tls& tls = address_.tls;
    constexpr const char* quoting = " (in a shell, quote the URL)";
    if (address_.user.find(':') != std::string::npos) reject(how_to_log_in);
    if (!tls.is_on && !(tls.cacert + tls.cert + tls.key).empty())
      reject("certificates are for TLS, so it must start with etcds://");
    if (tls.cert.empty() != tls.key.empty()) reject("cert and key go together", quoting);
    if (address_.user.empty() != address_.password_file.empty())
      reject("user and password-file go together", quoting);
  }

  std::string_view url_;
  Address address_;
};

}  // namespace

Address Address::parse(const std::string& url) { return Parser(url).parse(); }

std::string check_url(const std::string& url) { return Address::parse(url).label; }

}  // namespace farseal::pool
