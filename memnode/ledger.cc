#include "memnode/ledger.h"

#include <algorithm>

namespace farseal::memnode {

using wire::Shortage;

u64 Account::charge(u64 unit_bytes, u64 units) {
  for (u64 held = held_bytes;;) {
    const u64 allowed = std::min(units, (std::max(credential.quota_bytes, held) - held) / unit_bytes);
    if (held_bytes.compare_exchange_weak(held, held + allowed * unit_bytes)) return allowed;
  }
}

Ledger::Ledger(u64 pool_bytes, const std::vector<fabric::Credential>& tenants)
    : accounts_(std::max<size_t>(tenants.size(), 1)), free_{{0, pool_bytes}}, free_bytes_(pool_bytes) {
  for (size_t index = 0; index < tenants.size(); ++index) accounts_[index].credential = tenants[index];
}

Account* Ledger::find(std::string_view name) {
  const auto found = std::ranges::find_if(
      accounts_, [&](const Account& account) { return account.credential.name == name; });
  return found != accounts_.end() ? &*found : nullptr;
}

u64 Ledger::available_to(const Account& account) const {
  return std::min(account.credential.quota_bytes - account.within_quota(), free_bytes());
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
