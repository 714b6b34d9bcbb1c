// Which parts of the pool are free, and how much each tenant holds.
#pragma once

#include <map>

#include "fabric/wire/messages.h"
#include "memnode/account.h"

namespace farseal::memnode {

struct Range {
  u64 offset = 0;
  u64 bytes = 0;
};

// Any thread may call anything.
class Ledger {
 public:
  struct Allotment {
    Range range;
    wire::Shortage shortage = wire::Shortage::none;
  };

  // What set_tenants() did to one tenant.
  struct Change {
    enum class Kind : u8 { added, revoked, secret, quota };

    const Account* account;
    Kind kind;
  };

  // A node with no tenants file has one tenant, the default Credential.
  Ledger(u64 pool_bytes, const std::vector<fabric::Credential>& tenants);

  // Revokes those that are not among `tenants`. An account lasts as long as the ledger, revoked or not.
  std::vector<Change> set_tenants(const std::vector<fabric::Credential>& tenants);
  std::vector<Account*> accounts();
  Account* find(std::string_view name);

  // As many of the units as one free range holds.
  Range withdraw(u64 unit_bytes, u64 units);
  // The range has been zeroed.
  void deposit(Range range);
  // The same two, on an account and within its quota.
  Allotment take(Account& account, u64 unit_bytes, u64 units);
  void give_back(Account& account, Range range);

  void count_as_leaving(Account& account, u64 bytes, bool leaving);
  // Of that account, or with null of any.
  bool has_memory_leaving(const Account* account) const {
    return (account != nullptr ? account->leaving_bytes : leaving_bytes_) != 0;
  }

  u64 free_bytes() const { return free_bytes_ + shelved_bytes; }
  u64 available_to(const Account& account) const;

  std::atomic<u64> shelved_bytes{0};  // withdrawn, but waiting in free queues

 private:
  std::mutex accounts_mutex_;
  std::map<std::string, Account, std::less<>> accounts_;
  std::mutex mutex_;
  std::map<u64, u64> free_;  // bytes by offset; no two touch
  std::atomic<u64> free_bytes_;
  std::atomic<u64> leaving_bytes_{0};
};

}  // namespace farseal::memnode
