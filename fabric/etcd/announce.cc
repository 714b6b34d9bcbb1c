// The memory node's side of a pool: keeps the node listed in etcd.
#include "fabric/etcd/address.h"
#include "fabric/etcd/entry.h"
#include "fabric/etcd/routine.h"

namespace farseal::pool {
namespace {

// The lease must outlast one refresh period plus the timeout on one unresponsive etcd endpoint.
constexpr unsigned lease_seconds = 5;
constexpr Routine::Timing timing{.first_timeout_ns = 5'000'000'000, .period_ns = 1'000'000'000};
constexpr u64 farewell_ns = 1'000'000'000;

using FreeBytes = std::function<std::optional<u64>()>;

class Announcer final : public Task {
 public:
  Announcer(const Address& address, const std::string& node_url, FreeBytes free_bytes, Log log)
      : etcd_(address),
        key_(key_prefix(address.name) + node_url),
        node_url_(node_url),
        free_bytes_(std::move(free_bytes)),
        log_(log) {
    routine_ = std::make_unique<Routine>(
        address.label, etcd_, timing, [this] { refresh(); }, log);
    routine_->await_first_contact();
    routine_->carry_on();
  }

  ~Announcer() override {
    routine_.reset();
    try {
      etcd_.limit_calls(farewell_ns, nullptr);
      if (lease_) etcd_.revoke(*lease_);
    } catch (const std::exception& error) {
      log_(Text("cannot leave the pool, so this node stays listed until its lease ends: ", error.what())
               .view());
    }
  }

  void hurry() override { routine_->hurry(); }

 private:
  // Assumes nothing about what etcd holds, so it also mends the effects of a restart, a restored backup or a
  // request that timed out and was still carried out.
  void refresh() {
    if (lease_ && !etcd_.renew(*lease_)) lease_.reset();
    const std::optional<u64> free_bytes = free_bytes_();
    if (!free_bytes) {
      if (lease_) etcd_.revoke(*lease_);
      lease_.reset();
      return;
    }
    if (!lease_) lease_ = etcd_.grant(lease_seconds);
    // Only a change is written, since each write adds to etcd's history.
    const Etcd::Record wanted{to_entry({node_url_, *free_bytes}), *lease_};
    if (etcd_.get(key_) != wanted) etcd_.put(key_, wanted);
  }

  Etcd etcd_;
  std::string key_;
  std::string node_url_;
  FreeBytes free_bytes_;
  Log log_;
  std::optional<Etcd::Lease> lease_;
  std::unique_ptr<Routine> routine_;
};

}  // namespace

std::unique_ptr<Task> announce(const std::string& url, const std::string& node_url, FreeBytes free_bytes,
                               Log log) {
  return std::make_unique<Announcer>(Address::parse(url), node_url, std::move(free_bytes), log);
}

}  // namespace farseal::pool
