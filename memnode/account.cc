#include "memnode/account.h"

#include <algorithm>

namespace farseal::memnode {
namespace {

// Beside those that sessions hold. A handshake may have to try them all.
constexpr size_t most_secrets_remembered = 8;

}  // namespace

u64 Account::charge(u64 unit_bytes, u64 units) {
  for (u64 held = held_bytes;;) {
    const u64 allowed = std::min(units, (std::max(quota_bytes.load(), held) - held) / unit_bytes);
    if (held_bytes.compare_exchange_weak(held, held + allowed * unit_bytes)) return allowed;
  }
}

u64 Account::quota_left() const {
  const u64 quota = quota_bytes;
  return quota - std::min(quota, held_bytes.load());
}

u64 Account::settled_bytes() {
  const std::lock_guard turn(charging);
  return held_bytes;
}

bool Account::set_secret(const secure::Block& bytes) {
  const std::lock_guard lock(secrets_mutex_);
  const auto is_it = [&](const auto& secret) { return secure::same_tag(secret->bytes, bytes); };
  auto found = std::ranges::find_if(secrets_, is_it);
  if (found != secrets_.end() && (*found)->standing == Secret::Standing::current) return false;
  if (found == secrets_.end()) found = secrets_.insert(found, std::make_shared<Secret>(bytes));

  if (secrets_.front()->standing == Secret::Standing::current)
    secrets_.front()->standing = Secret::Standing::replaced;
  (*found)->standing = Secret::Standing::current;
  std::rotate(secrets_.begin(), found, found + 1);
  size_t unheld = 0;
  std::erase_if(secrets_, [&](const auto& secret) {
    return secret.use_count() == 1 && ++unheld > most_secrets_remembered;
  });
  return true;
}

void Account::revoke() {
  const std::lock_guard lock(secrets_mutex_);
  for (const std::shared_ptr<Secret>& secret : secrets_) secret->standing = Secret::Standing::revoked;
}

bool Account::is_listed() const {
  const std::lock_guard lock(secrets_mutex_);
  return !secrets_.empty() && secrets_.front()->standing == Secret::Standing::current;
}

std::vector<std::shared_ptr<const Secret>> Account::secrets() const {
  const std::lock_guard lock(secrets_mutex_);
  return {secrets_.begin(), secrets_.end()};
}

}  // namespace farseal::memnode
