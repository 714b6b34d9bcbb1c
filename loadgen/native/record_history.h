// What a client has written to a server's records, and so what a read of them may show.
//
// A read may show a write that was sent before the read was answered, unless the write was already superseded
// when the read was sent. A write is superseded once another, sent after the first was acknowledged, has been
// acknowledged or read. So racing writes may land in either order, and an unanswered one at any time.
#pragma once

#include <bitset>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"

namespace farseal::loadgen {

// In a request's index: the other bits count back from the newest record.
inline constexpr u64 from_newest = u64{1} << 63;

// Safe on many threads. Call a begin_ before its request is sent, and its end_ after the reply has come, if
// one does. Values are those of apps/record_value.h, and the caller checks their bytes.
class RecordHistory {
 public:
  struct Settings {
    u64 present;    // records that the server holds at the start
    u64 updatable;  // the records below this may be given to begin_write()
    u64 writer;     // from 1 to 2^20 - 1. Other writers' versions count as older than ours
  };
  struct Read {
    u64 index;
    u64 floor;
    u64 writes_before;
    bool must_exist;
  };
  struct Scan {
    u64 first;
    u64 count;
    u64 inserts_before;  // acknowledged ones
  };

  // A read that outlasts this many writes may be taken for right when it is stale.
  static constexpr u64 remembered_writes = 1 << 18;

  explicit RecordHistory(const Settings& settings);

  u64 begin_write(u64 index);  // returns the version to write
  void end_write(u64 index, u64 version);

  u64 begin_insert();  // returns the index of the new record, whose version is 0
  void end_insert(u64 index);
  u64 records() const;  // with those whose insert has only begun

  Read begin_read(u64 requested_index) const;  // which may have from_newest
  // Whether the read may show that version, or no record.
  bool end_read(const Read& read, std::optional<u64> version);

  // Scans may race with inserts, but not with writes.
  Scan begin_scan(u64 first, u64 count) const;
  bool end_scan(const Scan& scan, std::span<const u64> indices) const;

 private:
  // Writes are numbered from 1 as they begin, and 0 stands for whatever was there before.
  struct Record {
    u64 floor = 0;   // the last write known to have landed
    u64 latest = 0;  // the last write begun
  };
  // An acknowledged write that a later one raced with.
  struct Raced {
    u64 write;
    u64 index;
    u64 checked_at;  // a number of writes
    bool is_superseded;
  };

  static constexpr u64 never = ~u64{0};
  static constexpr u64 block_writes = 1024;

  bool is_unanswered(u64 write) const;
  bool existed(u64 index, u64 inserts_before) const;
  void forget_a_raced_write();

  const Settings settings_;
  const u64 version_base_;
  mutable std::mutex mutex_;
  std::vector<Record> records_;
  u64 writes_ = 0;
  // A bit each, since an overloaded server loses millions of writes and none of them can be forgotten.
  std::unordered_map<u64, std::bitset<block_writes>> unanswered_;
  // For a write that was raced with: the last write to its record that it may yet overwrite.
  std::unordered_map<u64, u64> outlives_;
  std::deque<Raced> raced_;
  std::deque<u64> insert_ranks_;  // each one's place in the order of acknowledgement, or `never`
  u64 inserts_acknowledged_ = 0;
  u64 past_newest_;
};

}  // namespace farseal::loadgen
