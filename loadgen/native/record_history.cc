#include "loadgen/native/record_history.h"

#include <algorithm>

#include "base/posix/error.h"
#include "farseal.h"

namespace farseal::loadgen {
namespace {

constexpr int write_bits = 44;
constexpr size_t usual_raced_writes = 1 << 16;  // growing the table would pause the sender

}  // namespace

RecordHistory::RecordHistory(const Settings& settings)
    : settings_(settings),
      version_base_(settings.writer << write_bits),
      records_(settings.updatable),
      outlives_(usual_raced_writes),
      past_newest_(settings.present) {}

u64 RecordHistory::begin_write(u64 index) {
  const std::scoped_lock lock(mutex_);
  records_.at(index).latest = ++writes_;
  unanswered_[writes_ / block_writes].set(writes_ % block_writes);
  // A write adds at most one, so two keep up.
  forget_a_raced_write();
  forget_a_raced_write();
  return version_base_ + writes_;
}

void RecordHistory::end_write(u64 index, u64 version) {
  const std::scoped_lock lock(mutex_);
  const u64 write = version - version_base_;
  Record& record = records_.at(index);
  record.floor = std::max(record.floor, write);
  if (unanswered_[write / block_writes].reset(write % block_writes).none())
    unanswered_.erase(write / block_writes);
  if (record.latest == write) return;
  outlives_[write] = record.latest;
  raced_.push_back({.write = write, .index = index, .checked_at = writes_, .is_superseded = false});
}

bool RecordHistory::is_unanswered(u64 write) const {
  const auto block = unanswered_.find(write / block_writes);
  return block != unanswered_.end() && block->second.test(write % block_writes);
}

// A superseded write is kept for one more round, for the reads that began before it was superseded.
void RecordHistory::forget_a_raced_write() {
  if (raced_.empty() || writes_ - raced_.front().checked_at < remembered_writes) return;
  Raced oldest = raced_.front();
  raced_.pop_front();
  if (oldest.is_superseded) {
    outlives_.erase(oldest.write);
    return;
  }
  oldest.is_superseded = outlives_[oldest.write] < records_[oldest.index].floor;
  oldest.checked_at = writes_;
  raced_.push_back(oldest);
}

u64 RecordHistory::begin_insert() {
  const std::scoped_lock lock(mutex_);
  insert_ranks_.push_back(never);
  return settings_.present + insert_ranks_.size() - 1;
}

void RecordHistory::end_insert(u64 index) {
  const std::scoped_lock lock(mutex_);
  u64& rank = insert_ranks_.at(index - settings_.present);
  if (rank == never) rank = inserts_acknowledged_++;
  past_newest_ = std::max(past_newest_, index + 1);
}

u64 RecordHistory::records() const {
  const std::scoped_lock lock(mutex_);
  return settings_.present + insert_ranks_.size();
}

bool RecordHistory::existed(u64 index, u64 inserts_before) const {
  if (index < settings_.present) return true;
  const u64 insert = index - settings_.present;
  return insert < insert_ranks_.size() && insert_ranks_[insert] < inserts_before;
}

RecordHistory::Read RecordHistory::begin_read(u64 requested_index) const {
  const std::scoped_lock lock(mutex_);
  u64 index = requested_index & ~from_newest;
  if (index != requested_index && past_newest_ > 0) index = past_newest_ - 1 - index % past_newest_;
  return {.index = index,
          .floor = index < records_.size() ? records_[index].floor : 0,
          .writes_before = writes_,
          .must_exist = existed(index, inserts_acknowledged_)};
}

bool RecordHistory::end_read(const Read& read, std::optional<u64> version) {
  if (!version) return !read.must_exist;
  if (*version >> write_bits != settings_.writer) return read.floor == 0;
  const std::scoped_lock lock(mutex_);
  const u64 write = *version - version_base_;
  if (read.index >= records_.size() || write == 0 || write > records_[read.index].latest) return false;
  if (write >= read.floor) {
    records_[read.index].floor = std::max(records_[read.index].floor, write);
    return true;
  }
  if (is_unanswered(write)) return true;
  const auto raced = outlives_.find(write);
  if (raced != outlives_.end()) return raced->second >= read.floor;
  return writes_ - read.writes_before >= remembered_writes;
}

RecordHistory::Scan RecordHistory::begin_scan(u64 first, u64 count) const {
  const std::scoped_lock lock(mutex_);
  return {.first = first, .count = count, .inserts_before = inserts_acknowledged_};
}

bool RecordHistory::end_scan(const Scan& scan, std::span<const u64> indices) const {
  const std::scoped_lock lock(mutex_);
  u64 next = scan.first;
  const auto may_skip_to = [&](u64 index) {
    for (; next < std::min(index, past_newest_); ++next) {
      if (existed(next, scan.inserts_before)) return false;
    }
    return true;
  };
  for (const u64 index : indices) {
    if (index < next || index == never || !may_skip_to(index)) return false;
    next = index + 1;
  }
  return indices.size() == scan.count || (indices.size() < scan.count && may_skip_to(never));
}

}  // namespace farseal::loadgen

// For farseal_loadgen/history.py.
extern "C" {

using farseal::loadgen::RecordHistory;

// Returns NULL if memory is short.
FARSEAL_API RecordHistory* farseal_history_create(const RecordHistory::Settings* settings) {
  return farseal::posix::or_error<RecordHistory*>(nullptr, [&] { return new RecordHistory(*settings); });
}

FARSEAL_API farseal::u64 farseal_history_records(const RecordHistory* history) { return history->records(); }

FARSEAL_API void farseal_history_destroy(RecordHistory* history) { delete history; }
}
