// Whatever etcd answers, a call gives a bounded result or an error that is safe to print, and a listing is
// one that a node could have written.
#include "fabric/etcd/base64.h"
#include "fabric/etcd/entry.h"
#include "fabric/etcd/etcd.h"
#include "tests/fuzz/input.h"

namespace farseal::pool {
namespace {

using fuzz::require;

HttpClient::Answer answer;

void read_entry(const std::string& entry) {
  const std::optional<Listing> listing = from_entry(entry);
  if (listing) require(is_printable(listing->url) && from_entry(to_entry(*listing)) == listing);
}

void call_etcd(int call, bool logs_in) {
  Etcd etcd({.endpoints = {"etcd:2379"}, .user = logs_in ? "user" : ""});
  if (call == 0) {
    const std::vector<Etcd::Record> records = etcd.get_all(key_prefix("default"));
    require(records.size() <= Etcd::most_records);
    for (const Etcd::Record& record : records) read_entry(record.value);
  } else {
    const Etcd::Lease lease = etcd.grant(5);
    if (etcd.renew(lease) && !etcd.get("key")) etcd.put("key", {"value", lease});
    etcd.revoke(lease);
  }
}

void run(fuzz::Input input) {
  const u8 choice = input.next<u8>();
  const std::span<const u8> bytes = input.take_all();
  answer = {choice < 128 ? 200 : 503, {bytes.begin(), bytes.end()}};
  require(from_base64(to_base64(answer.body)) == answer.body);
  if (choice % 3 == 2) return read_entry(answer.body);
  try {
    call_etcd(choice % 3, (choice & 64) != 0);
  } catch (const std::runtime_error& error) {
    require(is_printable(error.what()));
  }
}

}  // namespace

// In place of http.cc: every request gets the fuzzer's answer.
HttpClient::HttpClient(Tls tls) : tls_(std::move(tls)) {}

HttpClient::Answer HttpClient::post(const Request& request, u64 /*timeout_ns*/,
                                    const posix::Flag* /*cancel*/) {
  require(is_printable(request.authorization));  // it goes into a header
  return answer;
}

// In place of login.cc, which reads a file.
Login::Login(std::string user, const std::string& /*password_file*/) : user_(std::move(user)) {}
Login::~Login() = default;
const std::string& Login::password() { return password_; }

}  // namespace farseal::pool

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::pool::run({data, size});
  return 0;
}
