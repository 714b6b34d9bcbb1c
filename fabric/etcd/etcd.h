#pragma once

#include <string>
#include <vector>

#include "fabric/etcd/address.h"
#include "fabric/etcd/json.h"
#include "fabric/etcd/login.h"

namespace farseal::pool {

// The few calls that a pool needs, over etcd's v3 JSON gateway. Each starts at the endpoint that answered
// last, tries the others in turn, and throws if none gives a good answer. That is a Refusal if trying again
// would not help. All are safe to repeat.
class Etcd {
 public:
  static constexpr u64 usual_patience_ns = 2'000'000'000;
  static constexpr size_t most_records = 1024;

  using Lease = std::string;  // in decimal, as the gateway has it

  struct Record {
    std::string value;
    Lease lease;
    bool operator==(const Record&) const = default;
  };

  // Throws if a file that the address names cannot be read.
  explicit Etcd(const Address& address);

  // Later calls take at most `call_ns`, which the endpoints share, and end once `cancel` is raised.
  void limit_calls(u64 call_ns, const posix::Flag* cancel);

  // Returns up to most_records records whose keys start with `prefix`, in key order.
  std::vector<Record> get_all(const std::string& prefix);
  std::optional<Record> get(const std::string& key);
  void put(const std::string& key, const Record& record);

  Lease grant(unsigned seconds);
  // False if etcd does not know the lease.
  bool renew(const Lease& lease);
  // Revoking a lease also deletes the keys that are attached to it.
  void revoke(const Lease& lease);

 private:
  std::vector<Record> range(const Json& request);
  Json call(const char* method, const Json& request);
  Json call_at(const std::string& endpoint, const char* method, const Json& request);
  Json post(const std::string& endpoint, const char* method, const Json& request);
  void log_in(const std::string& endpoint);

  HttpClient http_;
  Login login_;
  std::string prefix_;                // of the pool's keys
  std::optional<std::string> token_;  // empty if etcd wants none
  std::vector<std::string> endpoints_;
  size_t current_ = 0;
  u64 patience_ns_ = usual_patience_ns;  // the timeout for each endpoint
  const posix::Flag* cancel_ = nullptr;
};

}  // namespace farseal::pool
