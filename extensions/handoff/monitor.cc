#include "extensions/handoff/monitor.h"

#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::handoff {
namespace {

using State = Region::State;

constexpr size_t most_waiting_callers = 256;
constexpr u64 reuse_within_ns = 10'000'000'000;  // a receiver listens for three times as long
constexpr std::chrono::milliseconds retry_after{20};

constexpr const char* being_sent = "is being handed over, or in doubt, and so is read-only";
constexpr const char* is_a_copy = "is a read-only copy";
constexpr const char* was_handed_over = "has been handed to another node";
constexpr std::string_view too_late = "the hand-off was overtaken by a later one, or given up";

// Checks and adjusts the options. Called before joining, so that bad options do not use up a node id.
launch::Options fit_for_regions(launch::Options options) {
  if (options.is_given("backing") || options.is_given("stats") || options.is_given("trace"))
    posix::fail(
        "each region has a pager of its own, so they cannot share a `backing`, `stats` or `trace` file");
  if (options.choice<secure::Crypto>("crypto") == secure::Crypto::none)
    posix::fail("a region that is not sealed cannot be handed over");
  options.put("freshness", freshness::Freshness::tree);
  return options;
}

}  // namespace

Monitor::Monitor(const Settings& settings, const launch::Options& options)
    : options_(fit_for_regions(options)),
      patience_ns_(options.number("timeout")),
      admission_(join(settings.authority, settings.machine_file, settings.measurement, patience_ns_)),
      trust_(admission_.identity, *admission_.authority) {
  if (settings.listen.empty()) return;
  server_.emplace(settings.listen, [this](posix::Descriptor socket, int /*cancel*/) {
    answer({std::move(socket), trust_, SealedLink::Role::listener, patience_ns_, stopping_.descriptor()});
  });
}

Monitor::~Monitor() { stopping_.raise(); }

SealedLink Monitor::link_to(const std::string& url) {
  std::unique_lock lock(numbering_);
  std::erase_if(idle_links_, [](const auto& each) { return each.second.fresh.left_ms() == 0; });
  auto idle = idle_links_.extract(url);
  lock.unlock();
  if (idle && !idle.mapped().link.is_readable()) return std::move(idle.mapped().link);
  return SealedLink::call(url, trust_, patience_ns_);
}

// Waits on another thread for the link's next hand-off. On a failure the link closes, and the sender
// reconnects.
void Monitor::listen_again(SealedLink link) {
  const posix::SignalsBlocked quiet;
  const std::lock_guard lock(mutex_);
  idle_listeners_.remove_if([](const std::future<void>& each) {
    return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  idle_listeners_.push_back(
      std::async(std::launch::async, [this, own = std::move(link)]() mutable { answer(std::move(own)); }));
}

std::unique_ptr<Region> Monitor::create(u64 bytes) {
  auto region = std::make_unique<Region>(options_.get());
  if (bytes == 0) {
    region->forest().take_room();
    return region;
  }
  region->map(bytes);
  region->address = {node_id(), ++regions_made_};
  region->make_valid();
  return region;
}

void Monitor::send(Region& region, const Destination& destination, Mode mode, bool may_lend) {
  const bool is_owner = region.state() == State::valid;
  if (region.doubt) posix::fail("the region's last hand-off is in doubt; resolve that first");
  if (!is_owner && (region.state() != State::read_only || mode == Mode::transfer))
    posix::fail(region.state() == State::read_only ? "a read-only copy can be copied, but not transferred"
                                                   : "the region holds nothing");
  // Compacting also writes out the local pages, before any receiver is kept waiting, and frees their old
  // keys.
  if (is_owner) region.compact();
  if (region.pager().keys().live_epochs() + 2 > fabric::max_keys)
    posix::fail(
        "the region has pages under too many keys, from as many hand-offs; rewrite it, or copy it to a new "
        "one");

  std::string failure;
  try {
    SealedLink link = link_to(destination.url);
    if (const std::string name = pki::name_in(link.peer()); name != destination.name)
      posix::fail("the node there is ", name);
    const u64 receiver = pki::serial_of(link.peer());
    if (is_owner) region.make_read_only(being_sent);

    std::unique_lock numbering(numbering_);
    std::mutex& own_turn = sending_to_[receiver];
    numbering.unlock();
    const std::lock_guard turn(own_turn);
    const u64 number = ++handoffs_;
    link.send(Opening{handoff_version, Purpose::hand_off, number});
    if (const std::string refusal = link.receive_verdict(); !refusal.empty()) posix::fail(refusal);
    send_closure(region, link, mode, may_lend);
    if (const std::string refusal = link.receive_verdict(); !refusal.empty()) posix::fail(refusal);

    if (mode == Mode::transfer) region.doubt = {destination.url, receiver, number};
    link.send(Commit{number});
    failure = link.receive_verdict();
    if (region.doubt) settle(region, failure.empty());
    numbering.lock();
    if (failure.empty())
      idle_links_.emplace(destination.url, IdleLink{std::move(link), posix::Deadline(reuse_within_ns)});
  } catch (const std::runtime_error& error) {
    failure = error.what();
  }

  if (region.doubt) {
    resolve(region);
    if (region.state() == State::invalid) return;
  }
  if (is_owner && region.state() == State::read_only) region.make_valid();
  if (failure == bad_page && region.cluster() != nullptr && region.cluster()->replicas() > 1) {
    region.check_pages();
    failure += "; every page has now been checked, so send it again";
  }
  if (!failure.empty())
    posix::fail("the hand-off to ", destination.name, " at ", destination.url, " failed: ", failure);
}

void Monitor::settle(Region& region, bool accepted) {
  region.doubt.reset();
  accepted ? region.make_invalid(was_handed_over) : region.make_valid();
}

void Monitor::resolve(Region& region) {
  for (const posix::Deadline patience(patience_ns_); region.doubt; std::this_thread::sleep_for(retry_after)) {
    const Region::Doubt& doubt = *region.doubt;
    try {
      SealedLink link = SealedLink::call(doubt.url, trust_, patience_ns_);
      if (pki::serial_of(link.peer()) != doubt.receiver) posix::fail("another node has its address now");
      link.send(Opening{handoff_version, Purpose::resolve, doubt.number});
      return settle(region, link.receive_verdict().empty());
    } catch (const std::runtime_error& error) {
      if (patience.left_ms() != 0) continue;
      posix::fail("the hand-off to node ", doubt.receiver, " at ", doubt.url,
                  " is in doubt, so the region stays read-only until it is resolved: ", error.what());
    }
  }
}

void Monitor::answer(SealedLink link) {
  link.await_readable(std::max(3 * reuse_within_ns, patience_ns_));
  const auto opening = link.receive<Opening>();
  if (opening.version != handoff_version ||
      (opening.purpose != Purpose::hand_off && opening.purpose != Purpose::resolve))
    return link.send_verdict("it speaks another version of the protocol");
  std::unique_lock lock(mutex_);
  if (opening.purpose == Purpose::resolve) {
    History& history = senders_[pki::serial_of(link.peer())];
    history.highest = std::max(history.highest, opening.number);
    const bool accepted = history.accepted.contains(opening.number);
    lock.unlock();
    return link.send_verdict(accepted ? "" : too_late);
  }
  if (callers_.size() == most_waiting_callers) callers_.pop_front();
  callers_.push_back({std::move(link), opening.number});
  called_.notify_one();
}

// Returns false if the caller hung up before it sent its closure.
bool Monitor::take(Region& region, Caller& caller) {
  SealedLink& link = caller.link;
  if (link.is_readable()) return false;
  link.send_verdict("");
  const Mode mode = receive_closure(region, link);
  link.send_verdict("");
  const u64 number = link.receive<Commit>().number;
  {
    const std::lock_guard lock(mutex_);
    History& history = senders_[pki::serial_of(link.peer())];
    if (number != caller.number || number <= history.highest) posix::fail(too_late);
    if (mode == Mode::transfer) history.accepted.insert(number);
    history.highest = number;
  }
  region.sender = pki::name_in(link.peer());
  mode == Mode::transfer ? region.make_valid() : region.make_read_only(is_a_copy);
  return true;
}

void Monitor::receive(std::unique_ptr<Region>& region, u64 patience_ns) {
  if (region->state() != State::waiting) posix::fail("only a waiting region can receive");
  if (!server_) posix::fail("this node has joined with no address to listen on");
  // The region still holds part of a rejected closure if replacing it, below, failed in an earlier call.
  if (!region->bytes().empty()) region = create(0);
  constexpr u64 longest_ns = u64{1} << 60;
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::nanoseconds(std::min(patience_ns, longest_ns));
  for (bool received = false; !received;) {
    std::unique_lock lock(mutex_);
    if (!called_.wait_until(lock, deadline, [this] { return !callers_.empty(); }))
      posix::fail("no region has come in ", patience_ns / 1'000'000, " ms");
    Caller caller = std::move(callers_.front());
    callers_.pop_front();
    lock.unlock();

    std::string refusal;
    try {
      received = take(*region, caller);
    } catch (const std::runtime_error& error) {
      refusal = error.what();
    }
    // Errors are ignored: if the verdict on a transfer is lost, the sender asks for it again.
    posix::or_error(false, [&] {
      if (received || !refusal.empty()) caller.link.send_verdict(refusal);
      if (received) listen_again(std::move(caller.link));
      return true;
    });
    if (refusal.empty()) continue;
    region = create(0);
    posix::fail("the closure from ", pki::name_in(caller.link.peer()), " was rejected: ", refusal);
  }
}

}  // namespace farseal::handoff
