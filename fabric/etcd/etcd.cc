#include "fabric/etcd/etcd.h"

#include "base/posix/error.h"
#include "fabric/etcd/base64.h"

namespace farseal::pool {
namespace {

constexpr long http_ok = 200;
constexpr size_t longest_lease = 20;

// Returns the content of etcd's answer, or throws its error. Lease renewal is a streaming call, for which the
// gateway wraps the answer in "result" and an error in "error".
Json content_of(const HttpClient::Answer& answer) {
  Json whole = parse_json(answer.body);
  Json content = std::move(whole.contains("result") ? whole["result"] : whole);
  if (answer.status == http_ok && member(content, "header").is_object()) return content;
  const Json& error = member(content, "error");
  const std::string message = string_member(error.is_object() ? error : content, "message");
  if (!message.empty() && is_printable(message)) posix::fail(BoundedText<200>(message));
  posix::fail("the answer is not etcd's (HTTP status ", answer.status, ")");
}

}  // namespace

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

Json Etcd::call(const char* method, const Json& request) {
  const std::string body = request.dump();
  std::string failures;
  for (size_t tried = 0; tried < endpoints_.size(); ++tried) {
    const size_t index = (current_ + tried) % endpoints_.size();
    try {
      const std::string url = "http://" + endpoints_[index] + "/v3/" + method;
      Json content = content_of(http_.post(url, body, patience_ns_, cancel_));
      current_ = index;
      return content;
    } catch (const std::runtime_error& error) {
      failures += (failures.empty() ? "" : "; ") + endpoints_[index] + ": " + error.what();
    }
  }
  posix::fail(failures);
}

}  // namespace farseal::pool
