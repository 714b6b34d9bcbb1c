// A member's thread.
#include "fabric/cluster/member.h"

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"
#include "fabric/cluster/try_length.h"

namespace farseal::fabric {
namespace {

constexpr u64 ms = 1'000'000;
constexpr u64 first_retry_ns = 10 * ms;
constexpr u64 rejoin_every_ns = 500 * ms;
constexpr u64 longest_farewell_ns = 1000 * ms;
constexpr u64 handshake_round_trips = 2;

}  // namespace

Member::Member(SharedState& shared, u8 number, const NodeAddress& address)
    : shared_(shared),
      number_(number),
      heard_ns_(shared.now_ns()),
      name_(address.url()),
      session_(std::in_place, address, shared.credential, shared.outage_ns),
      thread_(posix::start_quiet_thread("farseal-node", [this] { run(); })) {}

Member::~Member() { thread_.join(); }

u64 Member::connection_timeout_ns(u64 waited_ns) const {
  return try_length_ns(shared_.timeout_ns, shared_.outage_ns, waited_ns, last_round_trip_ns_);
}

posix::Deadline Member::deadline() const {
  return posix::Deadline(tried_ ? connection_timeout_ns(shared_.since(heard_ns_)) : shared_.timeout_ns,
                         shared_.stopping.descriptor());
}

u64 Member::heartbeat_ns() const { return std::min(shared_.timeout_ns / 10, 250 * ms); }

void Member::run() {
  std::unique_lock assigned(assignment_);
  while (!shared_.stopping.wait(0)) {
    try {
      connect();
      serve();
    } catch (const Session::Lost& error) {
      disconnect(error.what());
      end_session(error.what(), false);
    } catch (const std::exception& error) {
      if (shared_.stopping.wait(0)) break;
      if (!is_connected()) ++failed_attempts_;
      disconnect(error.what());
      refusing_ = dynamic_cast<const Session::Refused*>(&error) != nullptr;
    }
    tried_ = true;
    rest_between_attempts();
    if (listed_ || failed_attempts_ == 0 || !end_session("it left the pool", true)) continue;
    assigned.unlock();
    while (!listed_ && !shared_.stopping.wait(heartbeat_ns())) {
    }
    assigned.lock();
  }
  while (!shared_.channels_unused.wait(longest_farewell_ns)) {
  }
  for (Port& port : ports_) port.channel.reset();
  session_->leave(posix::Deadline(std::min(shared_.timeout_ns / 2, longest_farewell_ns)));
}

void Member::rest_between_attempts() {
  const u64 backoff_ns = std::min(first_retry_ns * failed_attempts_, heartbeat_ns());
  shared_.stopping.wait(verified_ ? backoff_ns : rejoin_every_ns);
}

void Member::connect() {
  const posix::Deadline in_time = deadline();
  wants_new_generation_ = false;
  const u64 start_ns = posix::monotonic_ns();
  session_->connect(in_time);
  answered_ = true;
  refusing_ = false;
  last_round_trip_ns_ = (posix::monotonic_ns() - start_ns) / handshake_round_trips;
  open_allocator(in_time);
  if (verified_) {
    shared_.counters.reconnects.add();
  } else {
    offloads_ = connect_channel(0, in_time)->offloads(secure::Cipher::xts_crc64);
    verified_ = true;
  }
  hear();
  heartbeat();
  if (const u64 identity = session_->welcome().node | 1; identity != identity_) {
    const std::lock_guard lock(shared_.arriving);
    arrival_ = ++shared_.arrivals;
    identity_ = identity;
  }
  failed_attempts_ = 0;
  set_trouble(trouble_, "");
  free_rooms_.begin(generation() + 1);
  ++generation_;
  tried_ = true;
  shared_.wake_keeper.raise();
}

Dial Member::dial(u32 index, const posix::Deadline& in_time) {
  Dial made = session_->dial(index, in_time);
  made.scratch = [this, index] { return scratch_on(index); };
  made.redial = [this, index, in_time] { return dial(index, in_time); };
  return made;
}

Transport::Capabilities Member::capabilities() const {
  return shared_.providers.transport_for(session_->address().fabric).capabilities();
}

std::unique_ptr<Channel> Member::connect_channel(u32 index, const posix::Deadline& in_time) {
  return shared_.providers.connect(session_->address().fabric, dial(index, in_time));
}

void Member::serve() {
  for (u64 next_beat_ns = posix::monotonic_ns() + heartbeat_ns(); !shared_.stopping.wait(0);) {
    wake_.wait_and_lower(0);
    if (wants_new_generation_) posix::fail("a transfer went astray");
    open_ports();
    fetch_wanted_keys();
    do_errand();
    if (wants_rooms_since_ns_ != 0) {
      fetch_rooms();
    } else if (wants_trim_.exchange(false)) {
      free_surplus();
    }
    if (draining_ && shared_.counters.memory_nodes.get() > 1 && free_rooms_.clear(generation() + 2, true)) {
      ++generation_;
      session_->leave(deadline());
      posix::log("moved everything off memory node ", name(), ", which is draining");
      end_session("it was drained", false);
      return;
    }

    // The node never speaks first, so a readable socket has been closed. The heartbeat will say how.
    std::array<pollfd, 3> watched{{{session_->socket(), POLLIN, 0},
                                   {wake_.descriptor(), POLLIN, 0},
                                   {shared_.stopping.descriptor(), POLLIN, 0}}};
    const u64 rest_ns = settle_doubts() ? 0 : next_beat_ns - std::min(next_beat_ns, posix::monotonic_ns());
    poll(watched.data(), watched.size(), posix::Deadline(rest_ns).left_ms());
    if (watched[0].revents == 0 && posix::monotonic_ns() < next_beat_ns) continue;
    heartbeat();
    // The room of a copy that was given up is safe to reuse only in a new generation.
    if (!is_slow_ && !draining_ && free_rooms_.has_quarantined())
      posix::fail("its connections are being renewed");
    next_beat_ns = posix::monotonic_ns() + heartbeat_ns();
  }
}

wire::Ping Member::drain_report() const {
  if (!draining_) return {};
  const bool is_stuck = shared_.lacks_room || shared_.counters.memory_nodes.get() <= 1;
  return {is_stuck ? wire::Move::no_room : wire::Move::moving,
          static_cast<u32>(free_rooms_.copies() * paging_chunk_bytes / mib)};
}

void Member::heartbeat() {
  const u64 sent_ns = posix::monotonic_ns();
  const wire::Status status = session_->ping(deadline(), drain_report());
  note_round_trip(posix::monotonic_ns() - sent_ns);
  hear();
  available_bytes_ = status.available_bytes;
  const bool has_room_again = status.available_bytes >= paging_chunk_bytes &&
                              shortage_.exchange(wire::Shortage::none) != wire::Shortage::none;
  const bool draining = status.draining != 0;
  if (draining_.exchange(draining) != draining || has_room_again) shared_.wake_rebuilder.raise();
}

void Member::open_ports() {
  for (u32 index = 0; index < ports_.size(); ++index) {
    Port& port = ports_[index];
    if (port.state.load(std::memory_order_acquire) != Port::State::wanted) continue;
    port.channel.reset();
    // A node that breaks every connection must not make this a busy loop.
    const bool tried_just_now = posix::monotonic_ns() - port.opened_ns < first_retry_ns;
    if (tried_just_now) shared_.stopping.wait(first_retry_ns);
    const bool replaces_broken_one = port.generation == generation();
    port.opened_ns = posix::monotonic_ns();
    port.channel = connect_channel(index, deadline());
    if (allocator_ && capabilities().binds_per_connection) port.keys.forget_all();
    hear();
    if (replaces_broken_one) shared_.counters.reconnects.add();
    port.generation = generation();
    port.session_start = session_start_;
    port.state.store(Port::State::ready, std::memory_order_release);
  }
}

void Member::disconnect(const char* trouble) {
  set_trouble(trouble_, trouble);
  if (is_connected()) ++generation_;  // first, so that no queue blames the node for what follows
  session_->disconnect();
  shared_.wake_keeper.raise();
}

// While disconnected.
bool Member::end_session(const char* why, bool if_unused) {
  if (!free_rooms_.clear(generation() + 1, if_unused)) return false;
  set_trouble(loss_, why);
  set_trouble(trouble_, why);
  session_start_ = generation() + 1;
  const NodeAddress address = session_->address();
  allocator_.reset();
  session_.emplace(address, shared_.credential, shared_.outage_ns);
  scratch_.reset();
  verified_ = false;
  shortage_ = wire::Shortage::none;
  failed_attempts_ = ~u32{0} / 2;
  times_slow_ = 0;
  clear_slowness();
  shared_.wake_keeper.raise();
  shared_.wake_rebuilder.raise();
  return true;
}

}  // namespace farseal::fabric
