// Builds a RocksDB database of seeded records in far memory, and keeps it open.
#pragma once

#include <rocksdb/db.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "apps/program.h"

namespace farseal::apps {

// Safe on many threads and unithreads at once.
class Database {
 public:
  struct Settings {
    u64 value_bytes = default_value_bytes;
    u64 is_writable = 0;
  };

  // Throws if RocksDB reports a failure.
  Database(farseal_pager* pager, const DataSet& data, const Settings& settings);

  const Settings& settings() const { return settings_; }
  // Every record, and every write, has an index below this.
  u64 index_limit() const;
  Description describe() const;

  rocksdb::DB& reader() const { return *rocksdb_; }
  // Waits for as long as RocksDB stalls writes. False if RocksDB fails.
  bool put(u64 index, std::span<const u8> value);

 private:
  rocksdb::Status put_unless_stalled(u64 index, std::span<const u8> value);
  void note_inserted(u64 index);

  Settings settings_;
  u64 seed_;
  u64 loaded_records_;
  std::atomic<u64> first_missing_;
  std::atomic<u64> stalled_writes_ = 0;
  std::unique_ptr<rocksdb::Env> environment_;
  std::shared_ptr<rocksdb::Statistics> statistics_;
  std::unique_ptr<rocksdb::DB> rocksdb_;

  // RocksDB would make a second writer sleep on a condition variable. On Linux that holds up the whole
  // worker, and so the first writer if it has yielded at a fault. The holder of a mutex does not yield there.
  std::mutex writer_mutex_;
  std::vector<bool> is_inserted_;  // from loaded_records_ on
};

}  // namespace farseal::apps
