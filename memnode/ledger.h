// Which parts of the pool are free, and how much each tenant holds.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "fabric/credential.h"
#include "fabric/wire/messages.h"

namespace farseal::memnode {

struct Account {
  fabric::Credential credential;
  // The ledger writes these two.
  std::atomic<u64> held_bytes{0};
  std::atomic<u64> leaving_bytes{0};  // held by sessions that have ended or lost their connection
  std::atomic<u64> sessions{0};
  std::atomic<u64> read_bytes{0};
  std::atomic<u64> written_bytes{0};
};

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

  // With no tenants there is one account, with no name and no quota.
  Ledger(u64 pool_bytes, const std::vector<fabric::Credential>& tenants);

  std::deque<Account>& accounts() { return accounts_; }
  Account* find(std::string_view name);

  // As many of the units as the quota allows and one free range holds.
  Allotment take(Account& account, u64 unit_bytes, u64 units);
  // The range has been zeroed.
  void give_back(Account& account, Range range, bool was_leaving);
  void count_as_leaving(Account& account, u64 bytes, bool leaving);

  u64 free_bytes() const { return free_bytes_; }
  u64 available_to(const Account& account) const;

 private:
  std::deque<Account> accounts_;
  std::mutex mutex_;
  std::map<u64, u64> free_;  // bytes by offset; no two touch
  std::atomic<u64> free_bytes_;
  u64 leaving_bytes_ = 0;
};

}  // namespace farseal::memnode
