// Which parts of the pool are free, and how much each tenant holds.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "fabric/wire/credential.h"
#include "fabric/wire/messages.h"

namespace farseal::memnode {

struct Account {
  // For as many of the units as the quota allows. Returns their number.
  u64 charge(u64 unit_bytes, u64 units);
  // A chain that is being refused counts for a moment too, and this leaves that out.
  u64 within_quota() const { return std::min(held_bytes.load(), credential.quota_bytes); }

  fabric::Credential credential;
  std::mutex charging;  // held around a charge that may be taken back, or it would get another one refused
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
  std::deque<Account> accounts_;
  std::mutex mutex_;
  std::map<u64, u64> free_;  // bytes by offset; no two touch
  std::atomic<u64> free_bytes_;
  std::atomic<u64> leaving_bytes_{0};
};

}  // namespace farseal::memnode
