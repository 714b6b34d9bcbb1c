// One tenant on a node: its secrets, its quota and what it holds.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "fabric/wire/credential.h"

namespace farseal::memnode {

// Former secrets are remembered, so that a session outlives a rotation, and a revoked tenant can be told of
// its revocation under a key that it trusts.
struct Secret {
  enum class Standing : u8 {
    current,
    replaced,  // it opens no session, but resumes those that it opened
    revoked,
  };

  explicit Secret(const secure::Block& given) : bytes(given) {}
  ~Secret() { wipe(bytes.data(), bytes.size()); }

  secure::Block bytes;
  std::atomic<Standing> standing{Standing::current};
};

// Any thread may call anything.
class Account {
 public:
  explicit Account(std::string tenant) : name(std::move(tenant)) {}

  // For as many of the units as the quota allows. Returns their number.
  u64 charge(u64 unit_bytes, u64 units);
  u64 quota_left() const;
  // Leaves out a chain that is being refused, which counts in `held_bytes` for a moment.
  u64 settled_bytes();

  // Makes this the current secret. False if it was that already.
  bool set_secret(const secure::Block& bytes);
  void revoke();
  // Whether the tenants file lists it now.
  bool is_listed() const;
  // The newest first.
  std::vector<std::shared_ptr<const Secret>> secrets() const;

  const std::string name;  // empty for the one account of a node with no tenants file
  std::atomic<u64> quota_bytes{fabric::Credential::no_quota};  // a reload may put it below `held_bytes`
  std::mutex charging;  // held around a charge that may be taken back, or it would get another one refused
  std::atomic<u64> held_bytes{0};
  std::atomic<u64> leaving_bytes{0};  // held by sessions that have ended or lost their connection
  std::atomic<u64> sessions{0};
  std::atomic<u64> read_bytes{0};
  std::atomic<u64> written_bytes{0};
  std::atomic<u64> refused_allocations{0};

 private:
  mutable std::mutex secrets_mutex_;
  std::vector<std::shared_ptr<Secret>> secrets_;  // the newest first; only that one can be current
};

}  // namespace farseal::memnode
