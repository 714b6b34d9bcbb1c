// Taking requests, watching the connections, and giving completions in order.
#include "fabric/cluster/queue.h"

#include <bit>

#include "base/posix/clock.h"
#include "base/posix/signal_safe.h"

namespace farseal::fabric {
namespace {

// The thread that is waited for may need this core: a member's, or a node's on the same machine.
constexpr u64 empty_polls_per_rest = 128;
// Yielding is not enough where many threads wait. A sleep is a fraction of the wait so far, since the caller
// may have other work.
constexpr u64 sleep_after_ns = 200'000;
constexpr u64 longest_sleep_ns = 1'000'000;
constexpr u32 largest_batch = 32;

// The keeper may be preempted while it holds the lock.
class [[nodiscard]] LockedPolitely {
 public:
  explicit LockedPolitely(SpinLock& lock) : lock_(lock) {
    while (!lock_.try_lock()) posix::yield_core();
  }
  ~LockedPolitely() { lock_.unlock(); }
  LockedPolitely(const LockedPolitely&) = delete;
  LockedPolitely& operator=(const LockedPolitely&) = delete;

 private:
  SpinLock& lock_;
};

template <typename Visit>
void for_each_node(u64 nodes, Visit visit) {
  for (; nodes != 0; nodes &= nodes - 1) visit(static_cast<u8>(std::countr_zero(nodes)));
}

}  // namespace

bool ClusterQueue::post(std::span<const WorkRequest> chain) {
  const LockedPolitely locked(lock_);
  if (chain.size() > depth_ - (posted_ - freed_)) return false;
  for (const WorkRequest& request : chain) {
    Operation& operation = at(posted_++) = {.request = request, .context = {}, .posted_ns = shared_.now_ns()};
    operation.status = check(operation);
  }
  issue_all();
  flush_lanes(false);
  return true;
}

// Also configures contexts, since that needs no node.
Status ClusterQueue::check(Operation& operation) {
  const WorkRequest& request = operation.request;
  const bool offloaded = request.context != no_context;
  const u64 local_bytes = shared_.providers.local_memory().size();
  const u32 keys = shared_.providers.takes_keys() ? max_keys : 0;
  switch (request.opcode) {
    case Opcode::read:
    case Opcode::write:
      if (!fits_within(request.local, offloaded ? page_bytes : request.length, local_bytes))
        return Status::local_access_error;
      if (!fits_within(request.remote, request.length, node_bytes_)) return Status::remote_access_error;
      if (request.length == 0 || !fits_within(request.remote % extent_bytes, request.length, extent_bytes) ||
          request.length > secure::sealed_bytes) {
        return Status::bad_request;
      }
      if (!offloaded) return Status::success;
      if (request.context >= max_contexts || request.length != secure::sealed_bytes)
        return Status::bad_request;
      // One configure serves one transfer, so a forgotten configure cannot reuse a tweak.
      operation.context = std::exchange(contexts_[request.context], {});
      return operation.context.key < max_keys ? Status::success : Status::bad_request;
    case Opcode::configure:
    case Opcode::create_context:
      if (request.context >= max_contexts || request.key >= keys) return Status::bad_request;
      contexts_[request.context] = {request.opcode == Opcode::configure ? request.key : max_keys,
                                    {request.tweak[0], request.tweak[1]},
                                    request.techniques};
      return Status::success;
    case Opcode::load_key:
    case Opcode::load_gcm_key:
      if (!fits_within(request.local, request.length, local_bytes)) return Status::local_access_error;
      return request.key < keys && request.length != 0 ? Status::success : Status::bad_request;
    case Opcode::release:
      return request.remote < node_bytes_ && request.remote % extent_bytes == 0 ? Status::success
                                                                                : Status::bad_request;
    case Opcode::drop_key:
      return request.key < keys ? Status::success : Status::bad_request;
  }
  return Status::bad_request;
}

void ClusterQueue::flush() {
  const LockedPolitely locked(lock_);
  flush_lanes(true);
}

std::optional<Completion> ClusterQueue::poll() {
  if (const TryLocked locked(lock_); locked) {
    polled_since_tended_ = true;
    std::optional<Completion> completion = retire();
    if (!completion && retired_ != posted_) {
      progress(false);
      completion = retire();
    }
    if (completion || retired_ == posted_) {
      empty_polls_ = 0;
      return completion;
    }
  }
  if (++empty_polls_ % empty_polls_per_rest == 0) rest();
  return std::nullopt;
}

void ClusterQueue::rest() {
  const u64 now_ns = posix::monotonic_ns();
  if (empty_polls_ == empty_polls_per_rest) idle_since_ns_ = now_ns;
  const u64 waited_ns = now_ns - idle_since_ns_;
  if (waited_ns < sleep_after_ns) return posix::yield_core();

  std::array<pollfd, max_replicas> watched{};
  size_t count = 0;
  if (const TryLocked locked(lock_); locked) {
    for_each_node(busy_, [&](u8 node) {
      if (count < watched.size()) watched[count++] = {lanes_[node].port->channel->descriptor(), POLLIN, 0};
    });
  }
  posix::rest_until_ready(std::span(watched).first(count), std::min(waited_ns / 2, longest_sleep_ns));
  empty_polls_ += empty_polls_per_rest - 1;  // so that the next empty poll rests again
}

// Completions are given in order, so it is enough to wait for a node that has the oldest operation.
int ClusterQueue::descriptor() {
  const TryLocked locked(lock_);
  if (!locked || empty_polls_ == 0 || retired_ == posted_) return -1;
  const Operation& oldest = at(retired_);
  if (oldest.done || oldest.in_flight == 0) return -1;
  const Lane& lane = lanes_[oldest.nodes[std::countr_zero(oldest.in_flight)]];
  return lane.unflushed == 0 ? lane.port->channel->descriptor() : -1;
}

void ClusterQueue::tend() {
  const TryLocked locked(lock_);
  if (locked && !std::exchange(polled_since_tended_, false)) progress(true);
}

// Unless it is to `drain`, it stops at the first completion that poll() can give.
void ClusterQueue::progress(bool drain) {
  if (failed_) return;
  for_each_node(busy_, [&](u8 node) { collect(node, drain); });
  if (const u64 now_ns = shared_.now_ns(); std::exchange(watched_ns_, now_ns) != now_ns) watch_lanes();
  issue_all();
  flush_lanes(drain || !at(retired_).done);
}

void ClusterQueue::collect(u8 node, bool drain) {
  Lane& lane = lanes_[node];
  Channel& channel = *lane.port->channel;
  while (lane.in_flight > lane.unflushed && (drain || !at(retired_).done)) {
    const std::optional<Channel::Done> done = channel.poll();
    if (!done) break;
    if (--lane.in_flight == 0) busy_ &= ~(NodeSet{1} << node);
    lane.waiting_since_ns = lane.connection_waiting_since_ns = 0;
    lane.last_fault = nullptr;
    Operation& operation = at(done->id / max_copies);
    const auto copy = static_cast<CopySet>(1U << done->id % max_copies);
    operation.in_flight &= ~copy;
    if (operation.writes_to != nullptr && operation.finished == 0) record_write(operation, done->digest);
    operation.finished |= copy;
    operation.intact = done->intact;
    if (operation.issued && operation.in_flight == 0) settle(operation);
  }
  // The node rightly closes the connections that we have replaced.
  const bool is_replaced = lane.port->generation != roster_[node].open_generation();
  if (channel.fault() != nullptr && !is_replaced) lane.last_fault = channel.fault();
  if (channel.fault() != nullptr || is_replaced) reset_lane(node);
}

// As soon as one copy has the write, so that it can be checked while another keeps the write waiting.
void ClusterQueue::record_write(const Operation& operation, u64 digest) {
  const WorkRequest& request = operation.request;
  const Providers& providers = shared_.providers;
  const u64 offset = request.remote % extent_bytes;
  const size_t slot = offset / secure::sealed_bytes;
  const bool offloaded = request.context != no_context;
  const bool is_page = Contents::is_page(offset, request.length);
  const std::span<const u8> bytes =
      providers.local_memory().subspan(request.local, offloaded ? 0 : request.length);
  if (is_page && !offloaded) digest = providers.digester()(bytes);

  const Locked locked(operation.writes_to->lock);
  Contents& contents = operation.writes_to->contents;
  if (!is_page)
    return offloaded ? contents.record_unchecked(offset, request.length)
                     : contents.record_part(offset, bytes, providers.digester());
  if (digest != 0) return contents.record_page(slot, request.length, digest);
  contents.record_sealed(slot, providers.seal_of(operation.context.key, operation.context.tweak));
}

void ClusterQueue::settle(Operation& operation) {
  operation.done = true;
  if (Extent* extent = std::exchange(operation.writes_to, nullptr)) {
    const Locked locked(extent->lock);
    --extent->writers;
  }
}

// Holding a request while at least as many are on the wire makes batches without ever leaving the wire idle.
void ClusterQueue::flush_lanes(bool even_if_worth_holding) {
  for_each_node(busy_, [&](u8 node) {
    Lane& lane = lanes_[node];
    if (lane.unflushed == 0) return;
    const bool worth_holding = 2 * lane.unflushed < lane.in_flight && lane.unflushed < largest_batch &&
                               lane.port->channel->likes_batches();
    if (worth_holding && !even_if_worth_holding) return;
    lane.unflushed = 0;
    lane.port->channel->flush();
  });
}

// Gives the connection up. What was in flight on it will be issued again, in order.
void ClusterQueue::reset_lane(u8 node) {
  Lane& lane = lanes_[node];
  roster_[node].give_up_port(port_index_);
  lane = {.waiting_since_ns = lane.waiting_since_ns, .last_fault = lane.last_fault};
  busy_ &= ~(NodeSet{1} << node);
  for (u64 number = retired_; number != posted_; ++number) {
    Operation& operation = at(number);
    for (size_t place = 0; place < max_copies; ++place) {
      if ((operation.in_flight >> place & 1) == 0 || operation.nodes[place] != node) continue;
      operation.in_flight &= ~(1U << place);
      operation.issued = false;
      next_to_issue_ = std::min(next_to_issue_, number);
    }
  }
}

void ClusterQueue::watch_lanes() {
  issue_all();  // so that `awaited_` is current
  const NodeSet waited_for = busy_ | awaited_;
  for (size_t number = 0; number < roster_.size(); ++number) {
    const auto node = static_cast<u8>(number);
    Lane& lane = lanes_[node];
    const auto start_or_clear = [&](u64& since_ns, bool waiting) {
      if (!waiting || since_ns == 0) since_ns = waiting ? shared_.now_ns() : 0;
      return waiting;
    };
    if (start_or_clear(lane.waiting_since_ns, (waited_for >> node & 1) != 0) &&
        shared_.has_exceeded_outage(lane.waiting_since_ns)) {
      roster_[node].shun(lane.last_fault != nullptr ? lane.last_fault : "no answer");
    }
    if (start_or_clear(lane.connection_waiting_since_ns, lane.in_flight != 0) &&
        shared_.since(lane.connection_waiting_since_ns) >
            roster_[node].connection_timeout_ns(lane.connection_waiting_since_ns - lane.waiting_since_ns)) {
      reset_lane(node);
    }
  }
  watch_oldest();
}

// Completions are given in order, so the oldest operation shows which nodes hold the program up.
void ClusterQueue::watch_oldest() {
  const Operation& operation = at(retired_);
  if (retired_ == posted_ || operation.done || shared_.since(operation.posted_ns) <= shared_.prompt_ns())
    return;
  NodeSet sent_to = 0;
  for (size_t place = 0; place < max_copies; ++place) {
    if ((operation.in_flight >> place & 1) != 0) sent_to |= NodeSet{1} << operation.nodes[place];
  }
  for_each_node(sent_to | (retired_ == next_to_issue_ ? awaited_ : 0), [&](u8 node) {
    // Time spent queued behind another node, or waiting for a spare, is not this node's doing.
    u64 since_ns = lanes_[node].waiting_since_ns;
    if ((sent_to >> node & 1) != 0) since_ns = std::min(since_ns, operation.sent_ns);
    since_ns = std::max(since_ns, operation.posted_ns);
    if (shared_.since(since_ns) <= shared_.prompt_ns()) return;
    Member& member = roster_[node];
    if (has_stand_in(operation, node)) {
      member.note_lag();
      if (member.reach() >= Reach::slow && lanes_[node].in_flight != 0) reset_lane(node);
    } else if (shared_.has_waited_long(since_ns)) {
      member.note_awaited();
    }
  });
}

// Tree nodes share slots, so the one that is wanted may be current in a slot that has missed a write. That is
// worth trying once another copy has failed, since an old tree node fails its check too.
bool ClusterQueue::can_read(const Operation& operation, const Copy& copy) {
  const WorkRequest& request = operation.request;
  return copy.has(request.remote % extent_bytes, request.length) ||
         (copy.is_behind() && request.bad_copies != 0 && request.length == piece_bytes);
}

// Whether the transfer could be finished soon without that node.
bool ClusterQueue::has_stand_in(const Operation& operation, u8 node) {
  Extent* extent = shared_.extents.find(operation.request.remote / extent_bytes);
  if (extent == nullptr) return false;
  const bool reading = operation.request.opcode == Opcode::read;
  const Locked locked(extent->lock);
  for (size_t place = 0; place < max_copies; ++place) {
    const Copy& copy = extent->copies[place];
    const bool serves = reading
                            ? can_read(operation, copy) && (operation.request.bad_copies >> place & 1) == 0
                            : copy.state == Copy::State::trusted && (operation.finished >> place & 1) != 0;
    if (serves && copy.node != node && roster_.reach(copy) == Reach::up &&
        roster_[copy.node].answers_promptly())
      return true;
  }
  return false;
}

std::optional<Completion> ClusterQueue::retire() {
  while (retired_ != posted_ && (failed_ || at(retired_).done)) {
    const Operation& operation = at(retired_);
    const Status status = failed_ ? Status::flushed : operation.status;
    if (shared_.is_for_disk && is_nodes_failure(status)) {
      next_to_issue_ = std::max(next_to_issue_, retired_ + 1);
    } else if (status != Status::success && !std::exchange(failed_, true)) {
      for_each_node(busy_, [this](u8 node) { reset_lane(node); });
      for (u64 number = retired_; number != posted_; ++number) settle(at(number));
    }
    ++retired_;
    const bool bad_page = !operation.intact && !failed_;
    if (bad_page) saw_bad_page_[operation.request.context] = true;
    if (!operation.request.signaled && status == Status::success && !bad_page) continue;
    freed_ = retired_;
    failure_may_pass_ = operation.failure_may_pass;
    return Completion{operation.request.id, status, operation.finished};
  }
  return std::nullopt;
}

std::optional<ContextId> ClusterQueue::create_context() {
  if (context_count_ == max_contexts || !shared_.providers.takes_keys()) return std::nullopt;
  return context_count_++;
}

bool ClusterQueue::context_saw_intact_page(ContextId context) {
  return context < max_contexts && !std::exchange(saw_bad_page_[context], false);
}

}  // namespace farseal::fabric
