// What other threads ask of a member and tell it.
#include "fabric/cluster/member.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

// A closed port refuses at once, so this many tries take a few tens of milliseconds.
constexpr u32 attempts_before_absence = 3;
constexpr u32 most_doublings = 6;

}  // namespace

Reach Member::reach() const {
  const u64 silent_ns = shared_.since(heard_ns_);
  if (silent_ns > shared_.outage_ns || shared_.now_ns() < shunned_until_ns_) return Reach::overdue;
  const bool connected = is_connected();
  // A node that takes long to answer is silent for that long between heartbeats.
  if (silent_ns > shared_.timeout_ns + last_round_trip_ns_ ||
      (!connected && failed_attempts_ >= attempts_before_absence))
    return Reach::absent;
  if (is_slow_) return Reach::slow;
  return connected ? Reach::up : Reach::awaited;
}

Port* Member::port(size_t index) {
  Port& port = ports_[index];
  Port::State state = port.state.load(std::memory_order_acquire);
  if (state == Port::State::closed && port.state.compare_exchange_strong(state, Port::State::wanted))
    wake_.raise();
  return state == Port::State::ready ? &port : nullptr;
}

std::optional<Remote> Member::locate(size_t index, const Copy& copy) {
  const Room& room = copy.room;
  if (room.handle == 0) return Remote{room.address, room.key};
  if (room.key != 0) return Remote{room.address, wire::key_on_channel(room.key, static_cast<u32>(index))};
  Port& port = ports_[index];
  if (const u32 key = port.keys.find(room.handle)) return Remote{room.address, key};
  if (port.wants_key_for.exchange(room.handle) != room.handle) wake_.raise();
  return std::nullopt;
}

void Member::give_up_port(size_t index) {
  ports_[index].channel->abandon();
  ports_[index].state.store(Port::State::closed, std::memory_order_release);
}

void Member::shun(const char* reason) {
  if (reach() == Reach::overdue) return;
  set_trouble(shun_reason_, reason);
  shunned_until_ns_ = shared_.now_ns() + (shared_.timeout_ns << std::min(times_shunned_++, most_doublings));
  start_new_generation();
}

void Member::start_new_generation() {
  wants_new_generation_ = true;
  wake_.raise();
}

void Member::note_bad_page() {
  distrusted_ = true;
  ++bad_pages_;
}

void Member::doubt_all_copies() {
  has_doubts_ = true;
  // The rebuilder may be busy, and nobody should take all for sound until it has counted.
  if (Counter& unprotected = shared_.counters.unprotected_bytes; unprotected.get() == 0)
    unprotected.set(free_rooms_.copies() * extent_bytes);
  shared_.wake_rebuilder.raise();
}

void Member::retire(Copy& copy, Copy::State state) const {
  const u32 now = generation();
  if (!has_lost(copy)) copy.generation = now;
  copy.state = state;
}

Member::Supply Member::supply(u64 wanted) {
  const Reach now = reach();
  if (now == Reach::overdue) return Supply::none;
  if (now == Reach::absent) return Supply::late;
  if (is_connected() && free_rooms_.has_any()) {
    wants_rooms_since_ns_ = 0;  // a request that crossed its answer would bring a second lot
    return Supply::ready;
  }
  // Somebody may have freed memory since, so a refusal does not answer a write that began to wait later.
  const bool is_fresh = waits_at_shortage_ == shared_.extents.waits();
  const wire::Shortage shortage = shortage_;
  if (is_fresh && shortage != wire::Shortage::none && !may_pass(shortage)) return Supply::none;
  wanted_rooms_ = wanted;
  if (u64 unasked = 0; wants_rooms_since_ns_.compare_exchange_strong(unasked, shared_.now_ns()) || !is_fresh)
    wake_.raise();
  if (shortage == wire::Shortage::contended) return Supply::late;
  const u64 asked_ns = wants_rooms_since_ns_;
  return asked_ns == 0 || shared_.since(asked_ns) < shared_.timeout_ns / 4 ? Supply::coming : Supply::late;
}

void Member::trim(u64 kept) {
  kept_rooms_ = kept;
  if (free_rooms_.has_chunks(kept) && !wants_trim_.exchange(true)) wake_.raise();
}

bool Member::try_reassign(const NodeAddress& address) {
  const std::unique_lock vacant(assignment_, std::try_to_lock);
  if (!vacant || listed_ || keeps_name_ || free_rooms_.copies() != 0) return false;
  allocator_.reset();
  session_.emplace(address, shared_.credential, shared_.outage_ns);
  set_trouble(name_, address.url().c_str());
  shunned_until_ns_ = identity_ = times_shunned_ = 0;
  distrusted_ = tried_ = refusing_ = false;
  hear();
  listed_ = true;
  return true;
}

void Member::set_trouble(Text& field, const char* text) {
  const Locked locked(text_lock_);
  field = Text(text);
}

Text Member::name() const {
  const Locked locked(text_lock_);
  return name_;
}

Text Member::explain(const Copy* copy) const {
  const Locked locked(text_lock_);
  Text text("memory node ", name_);
  const u64 timeout_ms = shared_.outage_ns / 1'000'000;
  if (copy != nullptr && has_lost(*copy)) {
    text.add(" is lost: ", loss_);
  } else if (shared_.now_ns() < shunned_until_ns_) {
    text.add(" has finished no transfer for ", timeout_ms, " ms (--timeout): ", shun_reason_);
  } else if (has_joined() && shared_.since(heard_ns_) > shared_.outage_ns) {
    text.add(" has been silent for ", timeout_ms, " ms (--timeout)", trouble_.empty() ? "" : ": ", trouble_);
  } else if (has_joined() && shared_.since(heard_ns_) > shared_.timeout_ns) {
    text.add(" has been silent for ", shared_.timeout_ns / 1'000'000, " ms", trouble_.empty() ? "" : ": ",
             trouble_);
  } else if (!is_connected()) {
    text.add(has_joined() ? " is out of reach: " : " cannot be used: ", trouble_);
  } else if (copy == nullptr && shortage_ != wire::Shortage::none) {
    text.add(describe(shortage_));
  } else {
    text.add(copy != nullptr ? " missed writes while it was slow or out of reach"
                             : " is slow to grant memory");
  }
  return text;
}

}  // namespace farseal::fabric
