#include "apps/rocksdb/options.h"

#include <rocksdb/filter_policy.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/statistics.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <limits>

#include "apps/rocksdb/far_memtable.h"
#include "apps/rocksdb/record_key.h"

namespace farseal::apps {
namespace {

constexpr int most_level0_tables = 20;
constexpr u64 most_compacted_tables = 25;

class SilentLogger final : public rocksdb::Logger {
 public:
  SilentLogger() : Logger(rocksdb::InfoLogLevel::NUM_INFO_LOG_LEVELS) {}
  void Logv(const char*, va_list) override {}
  void Logv(rocksdb::InfoLogLevel, const char*, va_list) override {}
};

// Tables are read in place, so the pager's local memory is the only cache.
rocksdb::Options common_options() {
  rocksdb::Options options;
  options.allow_mmap_reads = true;
  options.compression = rocksdb::kNoCompression;
  options.max_open_files = -1;
  options.max_file_opening_threads = 1;
  options.allow_concurrent_memtable_write = false;  // lets the skip list append in constant time
  options.writable_file_max_buffer_size = 64 * kib;

  options.info_log = std::make_shared<SilentLogger>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.db_host_id.clear();
  return options;
}

}  // namespace

u64 choose_table_bytes(u64 data_bytes) { return std::clamp<u64>(data_bytes / 64, 256 * kib, 64 * mib); }

rocksdb::Options read_only_options(u64 table_bytes) {
  // Every key has its own prefix, so a GET goes from a hash bucket straight to its record. Keys that share
  // a bucket cost a visit to each other's pages, hence the half-empty table.
  rocksdb::PlainTableOptions table;
  table.user_key_len = key_bytes;
  table.hash_table_ratio = 0.5;
  table.bloom_bits_per_key = 0;      // tables do not overlap, so only the right one is ever asked
  table.store_index_in_file = true;  // opening reads no records, and the index counts against --local

  rocksdb::Options options = common_options();
  options.table_factory.reset(rocksdb::NewPlainTableFactory(table));
  options.prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(RecordKey::digits));
  return for_loading(options, table_bytes);
}

rocksdb::Options writable_options(farseal_pager* pager, u64 data_bytes) {
  const u64 table_bytes = choose_table_bytes(data_bytes);
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));

  rocksdb::Options options = common_options();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.memtable_factory = make_far_memtables(pager, 4 * table_bytes);

  // RocksDB's default proportions, which are for tables of 64 MiB.
  options.write_buffer_size = table_bytes;
  options.target_file_size_base = table_bytes;
  options.max_bytes_for_level_base = 4 * table_bytes;
  options.max_compaction_bytes = most_compacted_tables * table_bytes;
  options.level_compaction_dynamic_level_bytes = true;  // the loaded tables are the last level
  options.max_manifest_file_size = table_bytes;

  // Database::put() waits out a stall by itself, and cannot follow RocksDB's gradual slowing.
  options.level0_slowdown_writes_trigger = most_level0_tables;
  options.level0_stop_writes_trigger = most_level0_tables;
  // Writes stall too before a backlog of compactions outgrows the memory node.
  options.hard_pending_compaction_bytes_limit = 2 * std::max(data_bytes, 64 * table_bytes);
  options.soft_pending_compaction_bytes_limit = options.hard_pending_compaction_bytes_limit;

  options.avoid_unnecessary_blocking_io = true;  // the last reader of a table does not pay for unmapping it
  options.avoid_flush_during_shutdown = true;
  options.statistics = rocksdb::CreateDBStatistics();
  options.statistics->set_stats_level(rocksdb::kExceptHistogramOrTimers);
  return options;
}

rocksdb::Options for_loading(rocksdb::Options options, u64 table_bytes) {
  options.create_if_missing = true;
  options.write_buffer_size = 2 * table_bytes;
  options.disable_auto_compactions = true;
  options.level0_slowdown_writes_trigger = std::numeric_limits<int>::max();
  options.level0_stop_writes_trigger = std::numeric_limits<int>::max();
  options.statistics = nullptr;
  return options;
}

// A compaction within level 0 writes all of its input to one table.
u64 max_file_bytes(bool is_writable, u64 table_bytes) {
  return (is_writable ? 2 * most_compacted_tables : 2) * table_bytes;
}

}  // namespace farseal::apps
