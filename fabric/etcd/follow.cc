// The compute node's side of a pool: follows the list of nodes by polling etcd. Unlike a watch, polling has
// no state to lose when etcd restarts, compacts its history or comes back empty, and it notices a frozen
// endpoint.
#include "fabric/etcd/address.h"
#include "fabric/etcd/entry.h"
#include "fabric/etcd/routine.h"

namespace farseal::pool {
namespace {

constexpr u64 poll_period_ns = 400'000'000;

using OnListing = std::function<void(const std::vector<Listing>&)>;

class Follower final : public Following {
 public:
  Follower(const Address& address, u64 timeout_ns, OnListing on_listing)
      : etcd_(address),
        prefix_(key_prefix(address.name)),
        on_listing_(std::move(on_listing)),
        routine_(address.label, etcd_, {timeout_ns, poll_period_ns}, [this] { poll(); }) {}

  void hurry() override { routine_.hurry(); }
  Contact first_contact() const override { return routine_.first_contact(); }
  void carry_on() override { routine_.carry_on(); }

 private:
  void poll() {
    std::vector<Listing> nodes;
    for (const Etcd::Record& record : etcd_.get_all(prefix_)) {
      if (std::optional<Listing> node = from_entry(record.value)) nodes.push_back(std::move(*node));
    }
    if (reported_ == nodes) return;
    on_listing_(nodes);
    reported_ = std::move(nodes);
  }

  Etcd etcd_;
  std::string prefix_;
  OnListing on_listing_;
  std::optional<std::vector<Listing>> reported_;
  Routine routine_;  // last, since it runs poll()
};

}  // namespace

std::unique_ptr<Following> follow(const std::string& url, u64 timeout_ns, OnListing on_listing) {
  return std::make_unique<Follower>(Address::parse(url), timeout_ns, std::move(on_listing));
}

}  // namespace farseal::pool
