#include "apps/rocksdb/database.h"

#include <malloc.h>
#include <rocksdb/statistics.h>
#include <rocksdb/write_batch.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "apps/record_value.h"
#include "apps/rocksdb/far_file_system.h"
#include "apps/rocksdb/options.h"
#include "apps/rocksdb/record_key.h"

namespace farseal::apps {
namespace {

constexpr const char* database_path = "/far";
constexpr size_t batch_bytes = 32 * kib;
constexpr u64 furthest_insert = 1 << 28;  // past the first missing record; bounds what one request can cost
constexpr useconds_t stall_pause_us = 1000;

void require(const rocksdb::Status& status, const char* step) {
  if (!status.ok()) throw std::runtime_error(std::string("cannot ") + step + ": " + status.ToString());
}

rocksdb::Slice slice_of(std::span<const u8> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A log would end with the process, as all of far memory does.
rocksdb::WriteOptions unlogged() {
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return options;
}

void write_table(rocksdb::DB& writer, const RecordValues& values, u64 first, u64 end) {
  rocksdb::WriteBatch batch;
  std::vector<u8> value(values.bytes());
  for (u64 index = first; index < end; ++index) {
    values.write(index, 0, value.data());
    require(batch.Put(RecordKey(index).slice(), slice_of(value)), "batch a record");
    if (batch.GetDataSize() >= batch_bytes || index + 1 == end) {
      require(writer.Write(unlogged(), &batch), "write records");
      batch.Clear();
    }
  }
  require(writer.Flush({}), "write a table");
}

// PlainTable files cannot be ingested, as RocksDB 7 cannot find their last key, so tables are flushed.
void write_database(const rocksdb::Options& options, const RecordValues& values, u64 records,
                    u64 records_per_table) {
  rocksdb::DB* opened = nullptr;
  require(rocksdb::DB::Open(options, database_path, &opened), "create the database");
  const std::unique_ptr<rocksdb::DB> writer(opened);
  for (u64 first = 0; first < records; first += records_per_table) {
    write_table(*writer, values, first, std::min(first + records_per_table, records));
  }
  // The tables do not overlap, so this only relabels them as one sorted level.
  require(writer->CompactRange({}, nullptr, nullptr), "move the tables to one level");
  require(writer->Close(), "close the database");
}

}  // namespace

Database::Database(farseal_pager* pager, const DataSet& data, const Settings& settings)
    : settings_(settings), seed_(data.seed) {
  const bool is_writable = settings.is_writable != 0;
  const u64 record_bytes = key_bytes + settings.value_bytes;
  first_missing_ = loaded_records_ = round_up(data.bytes, record_bytes) / record_bytes;
  const u64 table_bytes = choose_table_bytes(data.bytes);
  environment_ =
      rocksdb::NewCompositeEnv(make_far_file_system(pager, max_file_bytes(is_writable, table_bytes)));
  rocksdb::Options options =
      is_writable ? writable_options(pager, data.bytes) : read_only_options(table_bytes);
  options.env = environment_.get();
  statistics_ = options.statistics;

  // Otherwise malloc returns each memtable to the kernel, and the next one faults it all in again.
  mallopt(M_MMAP_THRESHOLD, 4 * mib);
  mallopt(M_TRIM_THRESHOLD, static_cast<int>(4 * table_bytes));
  write_database(for_loading(options, table_bytes), RecordValues(data.seed, settings.value_bytes),
                 loaded_records_, table_bytes / record_bytes);
  malloc_trim(0);

  // Read-only, RocksDB keeps no timer thread to disturb the measurements.
  rocksdb::DB* opened = nullptr;
  require(is_writable ? rocksdb::DB::Open(options, database_path, &opened)
                      : rocksdb::DB::OpenForReadOnly(options, database_path, &opened),
          "open the database");
  rocksdb_.reset(opened);
}

u64 Database::index_limit() const {
  return settings_.is_writable != 0 ? first_missing_ + furthest_insert : loaded_records_;
}

Description Database::describe() const {
  const auto count = [&](rocksdb::Tickers ticker) {
    return statistics_ ? statistics_->getTickerCount(ticker) : 0;
  };
  return {.seed = seed_,
          .value_bytes = settings_.value_bytes,
          .loaded_records = loaded_records_,
          .records = first_missing_,
          .is_writable = settings_.is_writable,
          .writes = count(rocksdb::NUMBER_KEYS_WRITTEN),
          .flushed_bytes = count(rocksdb::FLUSH_WRITE_BYTES),
          .compacted_bytes = count(rocksdb::COMPACT_WRITE_BYTES),
          .stalled_writes = stalled_writes_};
}

// A unithread that sleeps lets the others run, which one that RocksDB stalled would not.
bool Database::put(u64 index, std::span<const u8> value) {
  rocksdb::Status status = put_unless_stalled(index, value);
  if (status.IsIncomplete()) ++stalled_writes_;
  while (status.IsIncomplete()) {
    usleep(stall_pause_us);
    status = put_unless_stalled(index, value);
  }
  return status.ok();
}

rocksdb::Status Database::put_unless_stalled(u64 index, std::span<const u8> value) {
  rocksdb::WriteOptions options = unlogged();
  options.no_slowdown = true;
  const std::lock_guard lock(writer_mutex_);
  rocksdb::Status status = rocksdb_->Put(options, RecordKey(index).slice(), slice_of(value));
  if (status.ok() && index >= first_missing_) note_inserted(index);
  return status;
}

// The caller holds writer_mutex_.
void Database::note_inserted(u64 index) {
  const u64 place = index - loaded_records_;
  if (is_inserted_.size() < place + 2) is_inserted_.resize(place + 2);
  is_inserted_[place] = true;
  while (is_inserted_[first_missing_ - loaded_records_]) ++first_missing_;
}

}  // namespace farseal::apps
