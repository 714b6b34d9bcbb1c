#include "memnode/tenancy.h"

#include "base/posix/log.h"
#include "fabric/tcp/control_socket.h"

namespace farseal::memnode {

Tenancy::Tenancy(Store& store, Account& account, u64 session, std::unique_ptr<Domain> domain,
                 const wire::Hello& hello)
    : store_(store),
      account_(account),
      session_(session),
      fabric_(hello.fabric),
      channels_(std::min<u32>(hello.channels, wire::channels_with_management)),
      domain_(std::move(domain)) {}

void Tenancy::close_data_connections() {
  for (std::unique_ptr<DataConnection>& connection : connections_) connection.reset();
}

bool Tenancy::take_over(Turn turn, int control_socket, const wire::Conversation& conversation) {
  const std::lock_guard lock(mutex_);
  if (has_ended_) return false;
  if (turn < turn_) posix::fail("another connection has taken over");
  turn_ = turn;
  if (control_socket_ >= 0) shutdown(control_socket_, SHUT_RDWR);
  set_leaving(false);
  close_data_connections();
  control_socket_ = control_socket;
  conversation_ = conversation;
  last_serial_ = 0;
  changed_.notify_all();
  return true;
}

bool Tenancy::admit(const wire::Ticket& ticket, const Gate::Accept& accept) {
  const std::lock_guard lock(mutex_);
  if (has_ended_ || !conversation_ || !conversation_->is_genuine(ticket) ||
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
  Ledger::Allotment allotment = store_.ledger.take(account_, ask.unit_bytes, ask.units);
  if (allotment.range.bytes == 0 && store_.ledger.available_to(account_) >= ask.unit_bytes) {
    store_.recall_all();
    allotment = store_.ledger.take(account_, ask.unit_bytes, ask.units);
  }
  const Range range = allotment.range;
  if (range.bytes == 0) return {0, 0, 0, allotment.shortage};
  try {
    const fabric::Remote remote = domain_->expose(store_.pool.bytes().subspan(range.offset, range.bytes));
    ranges_.push_back(range);
    granted_bytes_ += range.bytes;
    return {remote.address, range.bytes, remote.key, wire::Shortage::none};
  } catch (const std::runtime_error& error) {
    posix::log(error.what());
    store_.ledger.give_back(account_, range);
    return {0, 0, 0, wire::Shortage::registration};
  }
}

bool Tenancy::open_chunks(Turn turn, const wire::Open& terms) {
  const std::lock_guard lock(mutex_);
  if (turn != turn_) return false;
  if (!holdings_) {
    close_data_connections();
    holdings_ = Holdings::open(store_, account_, session_, *domain_, terms);
  }
  return holdings_ && holdings_->tenure().terms == terms;
}

Holdings& Tenancy::holdings_in(Turn turn) {
  if (turn != turn_) posix::fail("another connection has taken over");
  if (!holdings_) throw fabric::BadMessage("it has not opened chunks");
  return *holdings_;
}

wire::Chunk Tenancy::claim(Turn turn, Tenancy& owner, const wire::Claim& claim) {
  if (&owner == this) return {};
  const std::scoped_lock lock(mutex_, owner.mutex_);
  Holdings& own = holdings_in(turn);
  return owner.holdings_ && !owner.has_ended_ ? own.claim(*owner.holdings_, claim) : wire::Chunk{};
}

void Tenancy::set_leaving(bool leaving) {
  if (leaving) leaving_bytes_ = granted_bytes_ + (holdings_ ? holdings_->tenure().held_bytes.load() : 0);
  store_.ledger.count_as_leaving(account_, leaving ? leaving_bytes_ : std::exchange(leaving_bytes_, 0),
                                 leaving);
}

bool Tenancy::lapse(Turn turn, u64 grace_ns) {
  std::unique_lock lock(mutex_);
  if (turn != turn_) return false;
  control_socket_ = -1;
  set_leaving(true);
  changed_.wait_for(lock, std::chrono::nanoseconds(grace_ns), [&] { return turn != turn_ || hurried_; });
  if (turn != turn_) return false;
  close_data_connections();
  has_ended_ = true;
  return true;
}

void Tenancy::cut_grace_short() {
  const std::lock_guard lock(mutex_);
  hurried_ = true;
  changed_.notify_all();
}

void Tenancy::reclaim() {
  if (holdings_) holdings_->free_all();
  domain_.reset();
  for (const Range& range : std::exchange(ranges_, {})) {
    store_.pool.zero(store_.pool.bytes().subspan(range.offset, range.bytes));
    store_.ledger.give_back(account_, range);
  }
  set_leaving(false);
}

}  // namespace farseal::memnode
