#include "apps/rocksdb/database.h"

#include <malloc.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "apps/rocksdb/far_file_system.h"
#include "apps/seeded_words.h"

namespace farseal::apps {
namespace {

constexpr const char* database_path = "/far";
constexpr u64 record_bytes = key_bytes + value_bytes;
constexpr u64 value_words = value_bytes / sizeof(u64);
constexpr u64 records_per_batch = 32;

class SilentLogger final : public rocksdb::Logger {
 public:
  SilentLogger() : Logger(rocksdb::InfoLogLevel::NUM_INFO_LOG_LEVELS) {}
  void Logv(const char*, va_list) override {}
  void Logv(rocksdb::InfoLogLevel, const char*, va_list) override {}
};

void require(const rocksdb::Status& status, const char* step) {
  if (!status.ok()) throw std::runtime_error(std::string("cannot ") + step + ": " + status.ToString());
}

// Each table passes through the memtable, which in the unikernel is far too. A small share of the data
// stays resident while it does; the bounds keep the number of files reasonable.
u64 choose_table_bytes(u64 data_bytes) { return std::clamp<u64>(data_bytes / 64, 256 * kib, 64 * mib); }

rocksdb::Options make_options(rocksdb::Env* environment, u64 table_bytes) {
  // Every key has its own prefix, so a GET goes from a hash bucket straight to its record. Keys that share
  // a bucket cost a visit to each other's pages, hence the half-empty table.
  rocksdb::PlainTableOptions table;
  table.user_key_len = key_bytes;
  table.hash_table_ratio = 0.5;
  table.bloom_bits_per_key = 0;      // tables do not overlap, so only the right one is ever asked
  table.store_index_in_file = true;  // opening reads no records, and the index counts against --local

  rocksdb::Options options;
  options.env = environment;
  options.table_factory.reset(rocksdb::NewPlainTableFactory(table));
  options.prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(RecordKey::digits));
  options.allow_mmap_reads = true;
  options.compression = rocksdb::kNoCompression;
  options.max_open_files = -1;
  options.max_file_opening_threads = 1;

  options.info_log = std::make_shared<SilentLogger>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.db_host_id.clear();

  // Loading flushes each table itself, and nothing is ever rewritten.
  options.create_if_missing = true;
  options.write_buffer_size = 2 * table_bytes;
  options.allow_concurrent_memtable_write = false;  // lets the skip list append in constant time
  options.writable_file_max_buffer_size = 64 * kib;
  options.disable_auto_compactions = true;
  options.level0_slowdown_writes_trigger = std::numeric_limits<int>::max();
  options.level0_stop_writes_trigger = std::numeric_limits<int>::max();
  return options;
}

void write_table(rocksdb::DB& writer, u64 seed, u64 first, u64 end) {
  rocksdb::WriteOptions unlogged;
  unlogged.disableWAL = true;
  rocksdb::WriteBatch batch;
  std::array<u64, value_words> value;
  for (u64 index = first; index < end; ++index) {
    for (u64 word = 0; word < value_words; ++word)
      value[word] = seeded_word(seed, index * value_words + word);
    require(batch.Put(RecordKey(index).slice(), {reinterpret_cast<const char*>(value.data()), value_bytes}),
            "batch a record");
    if (batch.Count() == records_per_batch || index + 1 == end) {
      require(writer.Write(unlogged, &batch), "write records");
      batch.Clear();
    }
  }
  require(writer.Flush({}), "write a table");
}

// PlainTable files cannot be ingested, as RocksDB 7 cannot find their last key, so they are flushed.
void write_database(const rocksdb::Options& options, u64 seed, u64 records, u64 records_per_table) {
  rocksdb::DB* opened = nullptr;
  require(rocksdb::DB::Open(options, database_path, &opened), "create the database");
  const std::unique_ptr<rocksdb::DB> writer(opened);
  for (u64 first = 0; first < records; first += records_per_table) {
    write_table(*writer, seed, first, std::min(first + records_per_table, records));
  }
  // The tables do not overlap, so this only relabels them as one sorted level.
  require(writer->CompactRange({}, nullptr, nullptr), "move the tables to one level");
  require(writer->Close(), "close the database");
}

}  // namespace

Database::Database(farseal_pager* pager, const DataSet& data)
    : records_(round_up(data.bytes, record_bytes) / record_bytes) {
  const u64 table_bytes = choose_table_bytes(data.bytes);
  environment_ = rocksdb::NewCompositeEnv(make_far_file_system(pager, 2 * table_bytes));
  const rocksdb::Options options = make_options(environment_.get(), table_bytes);

  // Otherwise malloc returns each memtable to the kernel, and the next one faults it all in again.
  mallopt(M_MMAP_THRESHOLD, 4 * mib);
  mallopt(M_TRIM_THRESHOLD, static_cast<int>(4 * table_bytes));
  write_database(options, data.seed, records_, table_bytes / record_bytes);
  malloc_trim(0);

  // Read-only, RocksDB keeps no timer thread to disturb the measurements.
  rocksdb::DB* opened = nullptr;
  require(rocksdb::DB::OpenForReadOnly(options, database_path, &opened), "open the database");
  reader_.reset(opened);
}

}  // namespace farseal::apps
