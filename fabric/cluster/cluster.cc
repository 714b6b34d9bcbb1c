#include "fabric/cluster/cluster.h"

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::fabric {
namespace {

// A longer gap between ticks means that this process was not running.
constexpr u64 longest_gap_ns = 100'000'000;

static_assert(largest_far_bytes <= ExtentTable::max_extents * extent_bytes);

std::string checked_name(const Cluster::Settings& settings) {
  if (!settings.pool.empty()) pool::check_url(settings.pool);
  std::string name = settings.pool;
  for (const std::string& node : settings.nodes) name += (name.empty() ? "" : ", ") + node;
  return name;
}

}  // namespace

Cluster::Cluster(const Settings& settings, NodeCounters& counters)
    : name_(checked_name(settings)),
      most_bytes_(settings.most_bytes),
      shared_{settings.credential.empty() ? Credential{} : read_credential(settings.credential),
              settings.replicas,
              settings.timeout_ns,
              std::max(settings.timeout_ns, settings.outage_ns),
              settings.allocation,
              counters,
              Providers(settings.transport, counters),
              settings.bytes_to_reserve,
              settings.is_for_disk,
              settings.is_for_disk ? ExtentTable(settings.most_bytes) : ExtentTable()} {
  roster_.add_named(settings.nodes);
  if (!settings.pool.empty()) {
    follower_ =
        pool::follow(settings.pool, settings.timeout_ns,
                     [this](const std::vector<pool::Listing>& listings) { roster_.follow_pool(listings); });
  }
  roster_.wait_for_start(settings.pool);
  roster_.report_changes();
  try {
    rebuilder_.emplace(shared_, roster_);
    keeper_ = posix::start_quiet_thread("farseal-keeper", [this] { keep(); });
  } catch (...) {
    stop();
    throw;
  }
}

Cluster::~Cluster() { stop(); }

// The members go last, since they take the channels with them.
void Cluster::stop() {
  follower_.reset();
  shared_.stopping.raise();
  shared_.wake_keeper.raise();
  if (keeper_.joinable()) keeper_.join();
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

bool Cluster::offloads_in_hardware() const {
  for (size_t number = 0; number < roster_.size(); ++number) {
    if (roster_[number].has_joined() && !roster_[number].offloads()) return false;
  }
  return true;
}

u64 Cluster::available_bytes() const {
  u64 bytes = 0;
  for (size_t number = 0; number < roster_.size(); ++number)
    bytes += std::min(roster_[number].available_bytes(), largest_far_bytes);
  return std::min(bytes / shared_.replicas, most_bytes_);
}

void Cluster::keep() {
  for (u64 ticked_ns = posix::monotonic_ns(); !shared_.stopping.wait(0);) {
    shared_.wake_keeper.wait_and_lower(shared_.tick_ns());
    try {
      roster_.keep_spares();
    } catch (const std::exception& error) {
      posix::log(error.what());  // a write that needs the room gives up in its own time
    }
    roster_.report_changes();
    reporter_.report();
    const u64 now_ns = posix::monotonic_ns();
    if (now_ns - ticked_ns < shared_.tick_ns()) continue;
    shared_.clock_ns += std::min(now_ns - std::exchange(ticked_ns, now_ns), longest_gap_ns);
    roster_.compare_speeds();
    for (size_t index = 0; index < queue_count_; ++index) queues_[index]->tend();
  }
}

}  // namespace farseal::fabric
