// Choosing the copies that an operation goes to. Operations are issued in the order posted.
#include <climits>

#include "fabric/cluster/checker.h"
#include "fabric/cluster/queue.h"

namespace farseal::fabric {
namespace {

using State = Copy::State;

bool contains(CopySet copies, size_t place) { return (copies >> place & 1) != 0; }

// Lower is better. A trusted copy is worth a short wait, but not a long one.
int rank_for_reading(const Copy& copy, Reach reach, bool is_distant) {
  if (reach >= Reach::slow) return reach == Reach::slow ? 8 : 9;
  return (is_distant ? 4 : 0) + (copy.state == State::trusted ? 0 : 2) + (reach == Reach::up ? 0 : 1);
}

}  // namespace

void ClusterQueue::issue_all() {
  awaited_ = 0;
  while (!failed_ && next_to_issue_ != posted_) {
    const u64 number = next_to_issue_;
    Operation& operation = at(number);
    if (operation.status == Status::success && !operation.issued) {
      if (!issue(number) && operation.status == Status::success) return;
      operation.issued = true;
    }
    if (operation.in_flight == 0) settle(operation);
    if (operation.status != Status::success) return;
    ++next_to_issue_;
  }
}

bool ClusterQueue::issue(u64 number) {
  Operation& operation = at(number);
  const WorkRequest& request = operation.request;
  if (request.opcode == Opcode::configure || request.opcode == Opcode::create_context) return true;
  if (request.opcode == Opcode::release) {
    shared_.extents.release(request.remote / extent_bytes);
    shared_.wake_keeper.raise();
    return true;
  }
  if (request.opcode != Opcode::read && request.opcode != Opcode::write) return issue_key_change(operation);

  const bool reading = request.opcode == Opcode::read;
  if (request.context != no_context) {
    const secure::PageKey& key = shared_.providers.key(operation.context.key);
    if (!key.loaded() || (!reading && !tweak_fits(key.cipher(), operation.context.tweak)))
      return fail(operation, Status::bad_request, {});
  }
  Extent* extent = shared_.extents.find(request.remote / extent_bytes);
  if (extent == nullptr) {
    extent = shared_.extents.take(request.remote / extent_bytes);
    if (extent == nullptr) return await_spare(operation);
    if (shared_.extents.spares() <= shared_.extents.low_water) shared_.wake_keeper.raise();
  }
  unplaced_since_ns_ = 0;
  const Locked locked(extent->lock);
  return reading ? issue_read(number, *extent) : issue_write(number, *extent);
}

bool ClusterQueue::issue_key_change(Operation& operation) {
  if (busy_ != 0) return false;
  const WorkRequest& request = operation.request;
  const std::span<const u8> raw =
      request.opcode == Opcode::drop_key
          ? std::span<u8>()
          : shared_.providers.local_memory().subspan(request.local, request.length);
  const auto cipher =
      request.opcode == Opcode::load_gcm_key ? secure::Cipher::aes_gcm : secure::Cipher::xts_crc64;
  return shared_.providers.change_key(request.key, raw, cipher) ||
         fail(operation, Status::bad_request, Text("a key could not be changed: ", posix::last_error));
}

bool ClusterQueue::await_spare(Operation& operation) {
  // A disk's writes that follow a failure closely share its verdict. A later one waits afresh.
  if (found_no_room_ns_ != 0 && shared_.since(std::exchange(found_no_room_ns_, 0)) > shared_.prompt_ns())
    unplaced_since_ns_ = 0;
  if (unplaced_since_ns_ == 0) {
    unplaced_since_ns_ = shared_.now_ns();
    wait_number_ = shared_.extents.note_wait();
    shared_.wake_keeper.raise();
  }
  if (shared_.has_waited_long(unplaced_since_ns_)) shared_.room_awaited_ns = shared_.now_ns();
  // An extent may be on its way back, so the keeper gets a few ticks to change its verdict.
  const bool hopeless = shared_.last_unsatisfiable_wait >= wait_number_ &&
                        shared_.since(unplaced_since_ns_) > 2 * shared_.tick_ns();
  if (shared_.extents.spares() != 0 || (!hopeless && !shared_.has_exceeded_outage(unplaced_since_ns_)))
    return false;
  found_no_room_ns_ = shared_.now_ns();
  return fail(operation, Status::no_room, Text("there is no room for more far memory: ", roster_.explain()));
}

bool ClusterQueue::issue_read(u64 number, Extent& extent) {
  Operation& operation = at(number);
  const CopySet bad_copies = operation.request.bad_copies != 0 ? weigh_bad_copies(number, extent) : 0;

  // Neighbouring extents start at different copies, which spreads the reads.
  const size_t first = operation.request.remote / extent_bytes % shared_.replicas;
  std::optional<size_t> best;
  int best_rank = INT_MAX;
  for (size_t step = 0; step < max_copies && best_rank != 0; ++step) {
    const size_t place = (first + step) % max_copies;
    const Copy& copy = extent.copies[place];
    if (!can_read(operation, copy) || contains(bad_copies, place)) continue;
    const Reach reach = roster_.reach(copy);
    const int rank = rank_for_reading(copy, reach, roster_[copy.node].is_distant());
    if (reach == Reach::overdue || rank >= best_rank) continue;
    best = place;
    best_rank = rank;
  }
  return best ? send(number, extent, *best) : fail_for_lack_of_copies(operation, extent);
}

// The pager names the copies that failed its check by their places. Those may have been repaired or refilled
// since they were read, and are then worth another try. Returns the places that are not.
CopySet ClusterQueue::weigh_bad_copies(u64 number, Extent& extent) {
  Operation& operation = at(number);
  const bool blames = !std::exchange(operation.has_blamed, true) &&
                      !extent.contents.ruined[operation.request.remote % extent_bytes / secure::sealed_bytes];
  CopySet still_bad = 0;
  for (size_t place = 0; place < max_copies; ++place) {
    if (!contains(operation.request.bad_copies, place)) continue;
    const Operation* read = earlier_read(number, place);
    if (read != nullptr && read->revision != extent.revision) continue;
    still_bad |= 1U << place;
    Copy& copy = extent.copies[place];
    if (!blames || !copy.has(operation.request.remote % extent_bytes, operation.request.length)) continue;
    ++copy.reports;
    if (copy.is_behind() ? copy.reports == 1 : copy.doubt()) roster_[copy.node].doubt_all_copies();
    roster_[copy.node].note_bad_page();
  }
  return still_bad;
}

// The last read of the same bytes from that place, if it is still remembered.
const ClusterQueue::Operation* ClusterQueue::earlier_read(u64 number, size_t place) {
  const WorkRequest& request = at(number).request;
  for (u64 earlier = number; earlier > 0 && posted_ - --earlier <= deepest;) {
    const Operation& read = at(earlier);
    if (read.request.opcode == Opcode::read && read.request.remote == request.remote &&
        contains(read.finished, place))
      return &read;
  }
  return nullptr;
}

bool ClusterQueue::issue_write(u64 number, Extent& extent) {
  Operation& operation = at(number);
  if (operation.writes_to == nullptr) {
    if (extent.copying) return false;
    ++extent.writers;
    operation.writes_to = &extent;
  }
  State best_written = State::none;
  bool has_quick_copy = false;
  bool has_hope = false;
  for (size_t place = 0; place < max_copies; ++place) {
    const Copy& copy = extent.copies[place];
    if (!copy.is_current()) continue;
    const Reach reach = roster_.reach(copy);
    if (contains(operation.finished, place)) {
      has_hope |= reach != Reach::overdue;
      // A node that has gone away since may not come back with what it took.
      const bool is_there = reach <= Reach::slow && roster_[copy.node].is_connected();
      if (is_there && best_written != State::trusted) best_written = copy.state;
    }
    has_quick_copy |= copy.state == State::trusted && reach == Reach::up;
  }

  bool complete = true;
  for (size_t place = 0; place < max_copies; ++place) {
    Copy& copy = extent.copies[place];
    if (copy.state == State::none || contains(operation.finished | operation.in_flight, place)) continue;
    const Reach reach = roster_.reach(copy);
    // A copy is passed over only once another has the write, so the last one is never given up.
    if (copy.is_current() && ((reach >= Reach::slow && best_written == State::trusted) ||
                              (reach == Reach::overdue && best_written == State::doubted))) {
      roster_[copy.node].retire(copy, State::behind);
      shared_.wake_rebuilder.raise();
    }
    if (copy.is_behind()) copy.miss(operation.request.remote % extent_bytes, operation.request.length);
    if (!copy.is_current()) continue;
    has_hope |= reach != Reach::overdue;
    complete &=
        reach != Reach::overdue && (reach < Reach::slow || !has_quick_copy) && send(number, extent, place);
  }
  if (complete || has_hope || operation.in_flight != 0) return complete;
  return fail_for_lack_of_copies(operation, extent);
}

// A queue that is used at all soon needs every node, and so does the scrub. Asking now spares a later fault
// the wait for a handshake, above all the fault that turns to another copy because a node has failed.
void ClusterQueue::ask_for_all_ports() {
  for (size_t node = 0; node < roster_.size(); ++node) {
    if (roster_[node].open_generation() % 2 == 0) continue;
    for (const size_t index : {port_index_, Checker::port_index}) roster_[node].port(index);
  }
}

// Under the extent's lock, so that the copy's room cannot pass to another extent first.
bool ClusterQueue::send(u64 number, const Extent& extent, size_t place) {
  const Copy& copy = extent.copies[place];
  Member& member = roster_[copy.node];
  Lane& lane = lanes_[copy.node];
  if (!std::exchange(has_asked_for_ports_, true)) ask_for_all_ports();
  const u32 generation = member.open_generation();
  if (lane.port == nullptr && generation % 2 == 1) lane.port = member.port(port_index_);
  if (lane.port != nullptr && lane.port->generation != generation && lane.in_flight == 0)
    reset_lane(copy.node);
  const bool is_open =
      lane.port != nullptr && lane.port->generation == generation && lane.port->reaches(copy);
  const std::optional<Remote> remote = is_open ? member.locate(port_index_, copy) : std::nullopt;
  if (!remote || lane.in_flight == Channel::depth) {
    awaited_ |= NodeSet{1} << copy.node;
    return false;
  }

  Operation& operation = at(number);
  const WorkRequest& request = operation.request;
  const bool offloaded = request.context != no_context;
  lane.port->channel->start({.id = number * max_copies + place,
                             .reading = request.opcode == Opcode::read,
                             .local = shared_.providers.local_memory().data() + request.local,
                             .length = static_cast<u32>(request.length),
                             .remote = remote->at(request.remote % extent_bytes),
                             .key = offloaded ? &shared_.providers.key(operation.context.key) : nullptr,
                             .key_number = operation.context.key,
                             .tweak = operation.context.tweak,
                             .techniques = operation.context.techniques});
  ++lane.in_flight;
  ++lane.unflushed;
  busy_ |= NodeSet{1} << copy.node;
  operation.in_flight |= 1U << place;
  operation.nodes[place] = copy.node;
  operation.revision = extent.revision;
  operation.sent_ns = shared_.now_ns();
  return true;
}

bool ClusterQueue::fail_for_lack_of_copies(Operation& operation, const Extent& extent) {
  CopySet bad_copies = operation.request.bad_copies;
  const Status status = bad_copies != 0 ? Status::no_good_copy : Status::no_copy;
  for (size_t place = 0; place < max_copies; ++place) {
    const Copy& copy = extent.copies[place];
    if (copy.is_behind() && !copy.has(operation.request.remote % extent_bytes, operation.request.length))
      bad_copies &= ~(1U << place);
  }
  Text why(bad_copies != 0 ? "" : "no copy of some far memory is left: ");
  const char* separator = "";
  // A ruined page may have been moved since, to nodes that kept it faithfully.
  const bool is_ruined =
      bad_copies != 0 &&
      extent.contents.ruined[operation.request.remote % extent_bytes / secure::sealed_bytes];
  NodeSet culprits = is_ruined ? extent.contents.culprits : 0;
  for (size_t place = 0; place < max_copies && !is_ruined; ++place) {
    if (contains(bad_copies, place) && extent.copies[place].state != State::none)
      culprits |= NodeSet{1} << extent.copies[place].node;
  }
  for (size_t node = 0; node < roster_.size(); ++node) {
    if ((culprits >> node & 1) == 0) continue;
    why.add(std::exchange(separator, "; "), "memory node ", roster_[node].name(),
            " returned altered, misplaced or stale bytes");
  }
  for (size_t place = 0; place < max_copies; ++place) {
    const Copy& copy = extent.copies[place];
    if (copy.state == State::none || contains(bad_copies, place)) continue;
    why.add(std::exchange(separator, "; "), roster_[copy.node].explain(&copy));
    operation.failure_may_pass |=
        copy.has(operation.request.remote % extent_bytes, operation.request.length) &&
        !roster_[copy.node].has_lost(copy);
  }
  return fail(operation, status, why);
}

bool ClusterQueue::fail(Operation& operation, Status status, const Text& why) {
  operation.status = status;
  failure_ = why;
  if (!shared_.is_for_disk) shared_.has_failed = true;
  return false;
}

}  // namespace farseal::fabric
