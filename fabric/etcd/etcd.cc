#include "fabric/etcd/etcd.h"

#include "base/posix/error.h"
#include "fabric/etcd/base64.h"
#include "fabric/etcd/entry.h"
#include "fabric/etcd/refusal.h"

namespace farseal::pool {
namespace {

constexpr long http_ok = 200;
constexpr size_t longest_lease = 20;
constexpr size_t longest_token = 8 * kib;

// An error that etcd itself has reported. Its codes are too coarse to tell the causes apart.
struct Complaint : std::runtime_error {
  using std::runtime_error::runtime_error;
  bool says(const char* words) const { return std::strstr(what(), words) != nullptr; }
  bool wants_new_token() const {
    return says("invalid auth token") || says("user name is empty") || (says("revision") && says("is old"));
  }
};

// Returns the content of etcd's answer, or throws its error. Lease renewal is a streaming call, for which the
// gateway wraps the answer in "result" and an error in "error".
Json content_of(const HttpClient::Answer& answer) {
  Json whole = parse_json(answer.body);
  Json content = std::move(whole.contains("result") ? whole["result"] : whole);
  if (answer.status == http_ok && member(content, "header").is_object()) return content;
  const Json& error = member(content, "error");
  const std::string message = string_member(error.is_object() ? error : content, "message");
  if (!message.empty() && is_printable(message)) throw Complaint(BoundedText<200>(message).c_str());
  if (answer.body.starts_with("CommonName of client")) {
    throw Refusal(
        "with users enabled, etcd's JSON gateway refuses a client certificate that has a common name; "
        "give one with no CN, and log in with user=NAME&password-file=FILE");
  }
  if (answer.body.starts_with("Client sent an HTTP request to an HTTPS"))
    throw Refusal("it serves TLS, so use etcds://");
  posix::fail("the answer is not etcd's (HTTP status ", answer.status, ")");
}

}  // namespace

Etcd::Etcd(const Address& address)
    : http_(address.tls),
      login_(address.user, address.password_file),
      prefix_(key_prefix(address.name)),
      endpoints_(address.endpoints) {}

void Etcd::limit_calls(u64 call_ns, const posix::Flag* cancel) {
  patience_ns_ = std::min(call_ns / endpoints_.size(), usual_patience_ns);
  cancel_ = cancel;
}

std::vector<Etcd::Record> Etcd::get_all(const std::string& prefix) {
  std::string end = prefix;
  ++end.back();
  return range({{"key", to_base64(prefix)}, {"range_end", to_base64(end)}, {"limit", most_records}});
}

std::optional<Etcd::Record> Etcd::get(const std::string& key) {
  const std::vector<Record> found = range({{"key", to_base64(key)}});
  if (found.empty()) return std::nullopt;
  return found.front();
}

void Etcd::put(const std::string& key, const Record& record) {
  call("kv/put", {{"key", to_base64(key)}, {"value", to_base64(record.value)}, {"lease", record.lease}});
}

Etcd::Lease Etcd::grant(unsigned seconds) {
  Lease lease = string_member(call("lease/grant", {{"TTL", seconds}}), "ID");
  if (lease.empty() || lease.size() > longest_lease) posix::fail(endpoints_[current_], " grants no lease");
  return lease;
}

bool Etcd::renew(const Lease& lease) {
  // An unknown lease has a TTL of zero, and the gateway omits fields that are zero.
  const std::string seconds = string_member(call("lease/keepalive", {{"ID", lease}}), "TTL");
  return !seconds.empty() && seconds != "0";
}

void Etcd::revoke(const Lease& lease) { call("lease/revoke", {{"ID", lease}}); }

std::vector<Etcd::Record> Etcd::range(const Json& request) {
  const Json answer = call("kv/range", request);
  std::vector<Record> records;
  for (const Json& pair : member(answer, "kvs")) {
    if (records.size() == most_records) break;
    if (std::optional<std::string> value = from_base64(string_member(pair, "value")))
      records.push_back({std::move(*value), string_member(pair, "lease")});
  }
  return records;
}

Json Etcd::post(const std::string& endpoint, const char* method, const Json& request) {
  return content_of(
      http_.post({endpoint + "/v3/" + method, request.dump(), token_.value_or("")}, patience_ns_, cancel_));
}

void Etcd::log_in(const std::string& endpoint) {
  token_.reset();
  try {
    const std::string token = string_member(
        post(endpoint, "auth/authenticate", {{"name", login_.user()}, {"password", login_.password()}}),
        "token");
    if (token.empty() || token.size() > longest_token || !is_printable(token))
      posix::fail("it gives no token");
    token_ = token;
  } catch (const Complaint& complaint) {
    // As with etcdctl, clients can be given their passwords before etcd is told to ask for them.
    if (!complaint.says("authentication is not enabled")) throw;
    token_ = "";
  }
}

// A token expires, dies with its member, and may be outdated by any change to a user or role.
Json Etcd::call_at(const std::string& endpoint, const char* method, const Json& request) {
  if (token_ || !login_.exists()) {
    try {
      return post(endpoint, method, request);
    } catch (const Complaint& complaint) {
      if (!complaint.wants_new_token()) throw;
    }
  }
  if (!login_.exists()) throw Refusal("it wants a user; give user=NAME&password-file=FILE");
  log_in(endpoint);
  return post(endpoint, method, request);
}

Json Etcd::call(const char* method, const Json& request) {
  std::vector<std::pair<std::string, std::string>> failures;  // the endpoints that have each cause
  size_t refusals = 0;
  for (size_t tried = 0; tried < endpoints_.size(); ++tried) {
    const size_t index = (current_ + tried) % endpoints_.size();
    std::string cause;
    try {
      Json content = call_at(endpoints_[index], method, request);
      current_ = index;
      return content;
    } catch (const Complaint& complaint) {
      // Every member would say these.
      if (complaint.says("invalid user ID or password"))
        throw Refusal("etcd has no user ", login_.user(), " with the password in ", login_.file());
      if (complaint.says("permission denied")) {
        throw Refusal("etcd's user ", login_.user(), " lacks permission to ",
                      std::string_view(method) == "kv/range" ? "read" : "write", " the prefix ", prefix_);
      }
      cause = complaint.what();
    } catch (const Refusal& refusal) {
      cause = refusal.what();
      ++refusals;
    } catch (const std::runtime_error& error) {
      cause = error.what();
      // A member that was restored from a backup never answers a token that is newer than its own history.
      token_.reset();
    }
    if (failures.empty() || failures.back().second != cause) {
      failures.emplace_back(endpoints_[index], cause);
    } else {
      failures.back().first += ", " + endpoints_[index];
    }
  }
  BoundedText<1024> all;
  for (const auto& [endpoints, cause] : failures) all.add(all.empty() ? "" : "; ", endpoints, ": ", cause);
  if (refusals == endpoints_.size()) throw Refusal(all);
  posix::fail(all);
}

}  // namespace farseal::pool
