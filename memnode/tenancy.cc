#include "memnode/tenancy.h"

#include "base/posix/clock.h"
#include "fabric/tcp/control_socket.h"
#include "memnode/node_log.h"
#include "memnode/refusals.h"

namespace farseal::memnode {

Tenancy::Tenancy(Store& store, Owner owner, u64 session, std::unique_ptr<Domain> domain,
                 const wire::Hello& hello)
    : store_(store),
      owner_(std::move(owner)),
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
  if (is_revoked_) shutdown(control_socket_, SHUT_RDWR);
  heard_ns_ = posix::monotonic_ns();
  conversation_ = conversation;
  last_serial_ = 0;
  changed_.notify_all();
  return true;
}

bool Tenancy::admit(const wire::Ticket& ticket, const Gate::Accept& accept) {
  const std::lock_guard lock(mutex_);
  if (has_ended_ || is_revoked_ || !conversation_ || !conversation_->is_genuine(ticket) ||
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
  const auto refusal = [this](wire::Shortage shortage) {
    note_shortage(owner_.account, owner_.peer, shortage);
    return wire::Grant{0, 0, 0, shortage};
  };
  if (ranges_.size() == wire::max_grants) return refusal(wire::Shortage::registration);
  Ledger::Allotment allotment = store_.ledger.take(owner_.account, ask.unit_bytes, ask.units);
  if (allotment.range.bytes == 0 && store_.ledger.available_to(owner_.account) >= ask.unit_bytes) {
    store_.recall_all();
    allotment = store_.ledger.take(owner_.account, ask.unit_bytes, ask.units);
  }
  const Range range = allotment.range;
  if (range.bytes == 0) return refusal(allotment.shortage);
  try {
    const fabric::Remote remote = domain_->expose(store_.pool.bytes().subspan(range.offset, range.bytes));
    ranges_.push_back(range);
    granted_bytes_ += range.bytes;
    return {remote.address, range.bytes, remote.key, wire::Shortage::none};
  } catch (const std::runtime_error& error) {
    log_refusal(Peer::tenant, Text(error.what()));
    store_.ledger.give_back(owner_.account, range);
    return refusal(wire::Shortage::registration);
  }
}

bool Tenancy::open_chunks(Turn turn, const wire::Open& terms) {
  const std::lock_guard lock(mutex_);
  if (turn != turn_) return false;
  if (!holdings_) {
    close_data_connections();
    holdings_ = Holdings::open(store_, owner_.account, session_, owner_.peer, *domain_, terms);
  }
  return holdings_ && holdings_->tenure().terms == terms;
}

Holdings& Tenancy::holdings_in(Turn turn) {
  if (turn != turn_) posix::fail("another connection has taken over");
  if (!holdings_) throw fabric::BadMessage("it has not opened chunks");
  return *holdings_;
}

wire::Chunk Tenancy::claim(Turn turn, Tenancy& giver, const wire::Claim& claim) {
  if (&giver == this) return {};
  const std::scoped_lock lock(mutex_, giver.mutex_);
  Holdings& own = holdings_in(turn);
  return giver.holdings_ && !giver.has_ended_ ? own.claim(*giver.holdings_, claim) : wire::Chunk{};
}

void Tenancy::set_leaving(bool leaving) {
  if (leaving) leaving_bytes_ = granted_bytes_ + (holdings_ ? holdings_->tenure().held_bytes.load() : 0);
  store_.ledger.count_as_leaving(owner_.account, leaving ? leaving_bytes_ : std::exchange(leaving_bytes_, 0),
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

void Tenancy::revoke() {
  const std::lock_guard lock(mutex_);
  is_revoked_ = hurried_ = true;
  if (control_socket_ >= 0) shutdown(control_socket_, SHUT_RDWR);
  close_data_connections();
  changed_.notify_all();
}

void Tenancy::hear(const wire::Ping& report) {
  const std::lock_guard lock(mutex_);
  report_ = report;
  heard_ns_ = posix::monotonic_ns();
}

Tenancy::Progress Tenancy::progress() {
  const std::lock_guard lock(mutex_);
  return {report_, heard_ns_, control_socket_ >= 0 || has_ended_};
}

void Tenancy::reclaim() {
  if (holdings_) holdings_->free_all();
  domain_.reset();
  for (const Range& range : std::exchange(ranges_, {})) {
    store_.pool.zero(store_.pool.bytes().subspan(range.offset, range.bytes));
    store_.ledger.give_back(owner_.account, range);
  }
  set_leaving(false);
}

}  // namespace farseal::memnode
