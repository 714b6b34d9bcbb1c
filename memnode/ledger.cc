#include "memnode/ledger.h"

#include <algorithm>
#include <set>

namespace farseal::memnode {

using wire::Shortage;

Ledger::Ledger(u64 pool_bytes, const std::vector<fabric::Credential>& tenants)
    : free_{{0, pool_bytes}}, free_bytes_(pool_bytes) {
  set_tenants(tenants);
}

std::vector<Ledger::Change> Ledger::set_tenants(const std::vector<fabric::Credential>& tenants) {
  const std::lock_guard lock(accounts_mutex_);
  std::vector<Change> changes;
  std::set<const Account*> listed;
  for (const fabric::Credential& tenant : tenants) {
    Account& account = accounts_.try_emplace(tenant.name, tenant.name).first->second;
    listed.insert(&account);
    const bool is_new = !account.is_listed();
    const bool has_new_quota = account.quota_bytes.exchange(tenant.quota_bytes) != tenant.quota_bytes;
    if (account.set_secret(tenant.secret))
      changes.push_back({&account, is_new ? Change::Kind::added : Change::Kind::secret});
    if (has_new_quota && !is_new) changes.push_back({&account, Change::Kind::quota});
  }
  for (auto& [name, account] : accounts_) {
    if (listed.contains(&account) || !account.is_listed()) continue;
    account.revoke();
    changes.push_back({&account, Change::Kind::revoked});
  }
  return changes;
}

std::vector<Account*> Ledger::accounts() {
  const std::lock_guard lock(accounts_mutex_);
  std::vector<Account*> all;
  all.reserve(accounts_.size());
  for (auto& [name, account] : accounts_) all.push_back(&account);
  return all;
}

Account* Ledger::find(std::string_view name) {
  const std::lock_guard lock(accounts_mutex_);
  const auto found = accounts_.find(name);
  return found != accounts_.end() ? &found->second : nullptr;
}

u64 Ledger::available_to(const Account& account) const {
  return std::min(account.quota_left(), free_bytes());
}

Range Ledger::withdraw(u64 unit_bytes, u64 units) {
  const std::lock_guard lock(mutex_);
  // The first range that holds them all, or else the largest.
  auto chosen = std::ranges::find_if(free_, [&](auto range) { return range.second / unit_bytes >= units; });
  if (chosen == free_.end())
    chosen = std::ranges::max_element(free_, {}, [](auto range) { return range.second; });
  units = chosen == free_.end() ? 0 : std::min(units, chosen->second / unit_bytes);
  if (units == 0) return {};

  const Range taken{chosen->first, units * unit_bytes};
  if (chosen->second > taken.bytes) free_[taken.offset + taken.bytes] = chosen->second - taken.bytes;
  free_.erase(chosen);
  free_bytes_ -= taken.bytes;
  return taken;
}

void Ledger::deposit(Range range) {
  const std::lock_guard lock(mutex_);
  free_bytes_ += range.bytes;
  auto next = free_.lower_bound(range.offset);
  if (next != free_.end() && next->first == range.offset + range.bytes) {
    range.bytes += next->second;
    next = free_.erase(next);
  }
  if (next != free_.begin() && std::prev(next)->first + std::prev(next)->second == range.offset) {
    std::prev(next)->second += range.bytes;
  } else {
    free_[range.offset] = range.bytes;
  }
}

Ledger::Allotment Ledger::take(Account& account, u64 unit_bytes, u64 units) {
  const std::lock_guard turn(account.charging);
  units = account.charge(unit_bytes, std::min(units, std::max<u64>(free_bytes_ / unit_bytes, 1)));
  if (units == 0) return {{}, has_memory_leaving(&account) ? Shortage::later : Shortage::quota};
  const Range taken = withdraw(unit_bytes, units);
  account.held_bytes -= units * unit_bytes - taken.bytes;
  if (taken.bytes == 0) return {{}, has_memory_leaving(nullptr) ? Shortage::later : Shortage::space};
  return {taken};
}

void Ledger::give_back(Account& account, Range range) {
  deposit(range);
  account.held_bytes -= range.bytes;
}

void Ledger::count_as_leaving(Account& account, u64 bytes, bool leaving) {
  account.leaving_bytes += leaving ? bytes : -bytes;
  leaving_bytes_ += leaving ? bytes : -bytes;
}

}  // namespace farseal::memnode
