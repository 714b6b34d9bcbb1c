#include "fabric/cluster/cluster.h"

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"
#include "fabric/cluster/start.h"

namespace farseal::fabric {
namespace {

// A longer gap between ticks means that this process was not running.
constexpr u64 longest_gap_ns = 100'000'000;

static_assert(largest_far_bytes <= ExtentTable::max_extents * extent_bytes);

std::string pool_label(const Cluster::Settings& settings) {
  return settings.pool.empty() ? "" : pool::check_url(settings.pool);
}

std::string checked_name(const Cluster::Settings& settings) {
  std::string name = pool_label(settings);
  for (const std::string& node : settings.nodes) name += (name.empty() ? "" : ", ") + node;
  return name;
}

}  // namespace

Cluster::Cluster(const Settings& settings, NodeCounters& counters)
    : name_(checked_name(settings)),
      most_bytes_(settings.most_bytes),
      on_capacity_(settings.on_capacity),
      shared_{settings.credential.empty() ? settings.tenant : read_credential(settings.credential),
              settings.replicas,
              settings.timeout_ns,
              std::max(settings.timeout_ns, settings.outage_ns),
              settings.allocation,
              counters,
              Providers(settings.transport, counters, settings.takes_keys),
              settings.bytes_to_reserve,
              settings.is_for_disk,
              ExtentTable(settings.most_bytes, settings.is_for_disk)} {
  if (settings.spare_room != nullptr) shared_.extents.spare_room = settings.spare_room;
  shared_.extents.spare_room->is_kept_up = true;
  roster_.add_named(settings.nodes);
  if (!settings.pool.empty()) {
    follower_ =
        pool::follow(settings.pool, settings.timeout_ns,
                     [this](const std::vector<pool::Listing>& listings) { roster_.follow_pool(listings); });
  }
  wait_for_start(shared_, roster_, follower_.get(), pool_label(settings), settings.start_patience_ns);
  if (follower_) follower_->carry_on();
  attendance_.start(follower_.get());
  note_changes();
  try {
    rebuilder_.emplace(shared_, roster_, settings.scrubs);
    keeper_ = posix::start_quiet_thread("farseal-keeper", [this] { keep(); });
  } catch (...) {
    stop();
    throw;
  }
}

Cluster::~Cluster() { stop(); }

// The members go last, since they take the channels with them.
void Cluster::stop() {
  shared_.stopping.raise();
  shared_.wake_keeper.raise();
  if (keeper_.joinable()) keeper_.join();
  follower_.reset();
  rebuilder_.reset();
}

QueuePair* Cluster::create_queue_pair(size_t work_requests) {
  const std::lock_guard lock(creating_);
  const size_t index = queue_count_;
  if (index == most_queue_pairs() || work_requests > ClusterQueue::deepest) return nullptr;
  queues_[index] = std::make_unique<ClusterQueue>(shared_, roster_, most_bytes_,
                                                  Checker::port_index + 1 + index, work_requests);
  ++queue_count_;
  return queues_[index].get();
}

void Cluster::note_changes() {
  if (!roster_.report_changes()) return;
  const u64 bytes = std::min(roster_.capacity_bytes(), most_bytes_);
  if (bytes > capacity_bytes_) on_capacity_(capacity_bytes_ = bytes);
}

void Cluster::keep() {
  for (u64 ticked_ns = posix::monotonic_ns(); !shared_.stopping.wait(0);) {
    shared_.counters.remote_room_bytes.set(room_in_extents() * extent_bytes);
    shared_.wake_keeper.wait_and_lower(shared_.tick_ns());
    try {
      roster_.keep_spares();
    } catch (const std::exception& error) {
      posix::log(error.what());  // a write that needs the room gives up in its own time
    }
    note_changes();
    attendance_.report();
    reporter_.report();
    const u64 now_ns = posix::monotonic_ns();
    if (now_ns - ticked_ns < shared_.tick_ns()) continue;
    shared_.clock_ns += std::min(now_ns - std::exchange(ticked_ns, now_ns), longest_gap_ns);
    roster_.compare_speeds();
    for (size_t index = 0; index < queue_count_; ++index) queues_[index]->tend();
  }
}

}  // namespace farseal::fabric
