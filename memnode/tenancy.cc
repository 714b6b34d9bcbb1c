#include "memnode/tenancy.h"

#include "posix/log.h"

namespace farseal::memnode {

Tenancy::Tenancy(Ledger& ledger, PoolMemory& pool, Account& account, std::unique_ptr<Domain> domain,
                 const wire::Hello& hello)
    : ledger_(ledger),
      pool_(pool),
      account_(account),
      fabric_(hello.fabric),
      channels_(std::min<u32>(hello.channels, wire::max_channels)),
      domain_(std::move(domain)) {}

void Tenancy::close_data_connections() {
  for (std::unique_ptr<DataConnection>& connection : connections_) connection.reset();
}

std::optional<Tenancy::Turn> Tenancy::take_over(int control_socket, const wire::Conversation& conversation) {
  const std::lock_guard lock(mutex_);
  if (!domain_) return std::nullopt;
  if (control_socket_ >= 0) {
    shutdown(control_socket_, SHUT_RDWR);
  } else {
    ledger_.count_as_leaving(account_, held_bytes_, false);
  }
  close_data_connections();
  control_socket_ = control_socket;
  conversation_ = conversation;
  last_serial_ = 0;
  changed_.notify_all();
  return ++turn_;
}

bool Tenancy::admit(const wire::Ticket& ticket, const Gate::Accept& accept) {
  const std::lock_guard lock(mutex_);
  if (!domain_ || !conversation_ || !conversation_->is_genuine(ticket) ||
      ticket.attach.serial <= last_serial_ || ticket.attach.channel >= channels_) {
    return false;
  }
  last_serial_ = ticket.attach.serial;
  std::unique_ptr<DataConnection>& connection = connections_[ticket.attach.channel];
  connection.reset();  // first, so that none of its writes lands after one of its successor's
  connection = accept(*domain_, conversation_->answer_to(ticket));
  return connection != nullptr;
}

wire::Grant Tenancy::grant(Turn turn, const wire::Ask& ask) {
  const std::lock_guard lock(mutex_);
  if (turn != turn_) return {0, 0, 0, wire::Shortage::later};
  if (ranges_.size() == wire::max_grants) return {0, 0, 0, wire::Shortage::registration};
  const auto [range, shortage] = ledger_.take(account_, ask.unit_bytes, ask.units);
  if (range.bytes == 0) return {0, 0, 0, shortage};
  try {
    const fabric::Remote remote = domain_->expose(pool_.bytes().subspan(range.offset, range.bytes));
    ranges_.push_back(range);
    held_bytes_ += range.bytes;
    return {remote.address, range.bytes, remote.key, wire::Shortage::none};
  } catch (const std::runtime_error& error) {
    posix::log(error.what());
    ledger_.give_back(account_, range, false);
    return {0, 0, 0, wire::Shortage::registration};
  }
}

bool Tenancy::lapse(Turn turn, u64 grace_ns) {
  std::unique_lock lock(mutex_);
  if (turn != turn_) return false;
  control_socket_ = -1;
  ledger_.count_as_leaving(account_, held_bytes_, true);
  changed_.wait_for(lock, std::chrono::nanoseconds(grace_ns), [&] { return turn != turn_ || hurried_; });
  if (turn != turn_) return false;
  close_data_connections();
  domain_.reset();
  return true;
}

void Tenancy::cut_grace_short() {
  const std::lock_guard lock(mutex_);
  hurried_ = true;
  changed_.notify_all();
}

void Tenancy::reclaim() {
  for (const Range& range : std::exchange(ranges_, {})) {
    pool_.zero(pool_.bytes().subspan(range.offset, range.bytes));
    ledger_.give_back(account_, range, true);
  }
}

}  // namespace farseal::memnode
