#include "extensions/smt/record_nic.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/posix/error.h"

namespace farseal::smt {
namespace {

using Kind = RecordNic::Descriptor::Kind;

// The most that one segmentation-offload send can carry.
constexpr size_t segment_bytes = 3 * full_record_bytes;
constexpr u64 descriptors_per_turn = 16;

}  // namespace

void RecordNic::execute(Descriptor& descriptor, Context& context) {
  switch (descriptor.kind) {
    case Kind::install:
      context.key.emplace(descriptor.suite, descriptor.key, descriptor.iv);
      descriptor = {};
      return;
    case Kind::resync:
      context.sequence = descriptor.sequence;
      return;
    case Kind::segment:
      context.sequence = context.key.value().seal(descriptor.records, context.sequence);
      return;
    case Kind::drop:
      return context.key.reset();
  }
}

bool RecordNic::serve(rnic::Share share) {
  bool is_busy = false;
  for (size_t index = share.first; index < queue_count; index += share.threads) {
    Queue& queue = queues[index];
    u64 next = queue.done.load(std::memory_order_relaxed);
    const u64 end = std::min(queue.posted.load(), next + descriptors_per_turn);
    if (next == end || queue.has_failed) continue;
    is_busy = true;
    try {
      for (; next < end; ++next) {
        Descriptor& descriptor = queue.ring[next % ring_entries];
        execute(descriptor, contexts_[index][descriptor.context]);
      }
      queue.done.store(end, std::memory_order_release);
    } catch (const std::exception&) {
      queue.has_failed = true;
    }
  }
  return is_busy;
}

void RecordOffload::wake_engine() {
  if (device_->engine_asleep != 0 && device_->engine_asleep.exchange(0) != 0)
    eventfd_write(engine_.doorbell(), 1);
}

void RecordOffload::post(size_t queue, const RecordNic::Descriptor& descriptor) {
  RecordNic::Queue& own = nic_.queues[queue];
  const u64 posted = own.posted.load(std::memory_order_relaxed);
  while (posted - own.done.load(std::memory_order_acquire) == RecordNic::ring_entries) {
    if (own.has_failed) posix::fail("the RNIC could not seal a record");
    std::this_thread::yield();
  }
  own.ring[posted % RecordNic::ring_entries] = descriptor;
  own.posted = posted + 1;
  wake_engine();
}

u16 RecordOffload::context_for(size_t queue, const std::shared_ptr<RecordKey>& key) {
  Lane& lane = lanes_[queue];
  auto* flow = std::ranges::find_if(
      lane.flows, [&](const Flow& each) { return each.installed == key.get() && !each.key.expired(); });
  if (flow != lane.flows.end()) return static_cast<u16>(flow - lane.flows.begin());
  const auto context = static_cast<u16>(lane.hand++ % lane.flows.size());
  lane.flows[context] = {key, key.get()};
  post(queue,
       {.kind = Kind::install, .context = context, .suite = key->suite, .key = key->key, .iv = key->iv});
  ++counts_.contexts;
  return context;
}

// A message's segments share a queue, so only its first needs a resync.
void RecordOffload::seal(const std::shared_ptr<RecordKey>& key, Job job) {
  const size_t queue = job.rpc.id % RecordNic::queue_count;
  const u16 context = context_for(queue, key);
  auto& [end, own] = lanes_[queue].jobs.emplace_back(~u64{0}, std::move(job));
  held_bytes_ += own.records.size();
  post(queue, {.kind = Kind::resync, .context = context, .sequence = sequence_number(own.rpc.id)});
  ++counts_.resyncs;
  for (size_t offset = 0; offset < own.records.size(); offset += segment_bytes, ++counts_.segments) {
    const std::span<u8> segment =
        std::span(own.records).subspan(offset, std::min(segment_bytes, own.records.size() - offset));
    post(queue, {.kind = Kind::segment, .context = context, .records = segment});
  }
  end = nic_.queues[queue].posted.load(std::memory_order_relaxed);
}

std::optional<RecordOffload::Job> RecordOffload::take_finished() {
  for (size_t queue = 0; queue < lanes_.size(); ++queue) {
    auto& jobs = lanes_[queue].jobs;
    if (jobs.empty()) continue;
    if (nic_.queues[queue].has_failed) posix::fail("the RNIC could not seal a record");
    if (nic_.queues[queue].done.load(std::memory_order_acquire) < jobs.front().first) continue;
    Job job = std::move(jobs.front().second);
    jobs.pop_front();
    held_bytes_ -= job.records.size();
    return job;
  }
  return std::nullopt;
}

void RecordOffload::drop_dead_contexts() {
  for (size_t queue = 0; queue < lanes_.size(); ++queue) {
    for (size_t context = 0; context < RecordNic::contexts_per_queue; ++context) {
      Flow& flow = lanes_[queue].flows[context];
      if (flow.installed == nullptr || !flow.key.expired()) continue;
      flow = {};
      post(queue, {.kind = Kind::drop, .context = static_cast<u16>(context)});
    }
  }
}

}  // namespace farseal::smt
