// rocksdb: reads, scans and writes on an unpatched RocksDB whose tables and memtables are in far memory.
#include "apps/program.h"
#include "apps/record_value.h"
#include "apps/rocksdb/database.h"
#include "apps/rocksdb/record_key.h"

namespace farseal::apps {
namespace {

u64 first_word_of(const rocksdb::Slice& value) {
  u64 word = 0;
  std::memcpy(&word, value.data(), std::min(sizeof(word), value.size()));
  return word;
}

class RocksDbService final : public Service {
 public:
  RocksDbService(farseal_pager* pager, const DataSet& data, const Database::Settings& settings)
      : database_(pager, data, settings) {}

 private:
  u64 items() const override { return database_.index_limit(); }
  size_t value_bytes() const override { return database_.settings().value_bytes; }

  u64 max_count(Operation operation) const override {
    if (operation == Operation::get || operation == Operation::describe) return 1;
    if (operation == Operation::scan) return max_scan_records;
    if (operation == Operation::list) return max_listed_records;
    return is_write(operation) && database_.settings().is_writable != 0 ? 1 : 0;
  }

  Answer answer(const Request& request, u8* body) const override {
    if (request.header.operation == Operation::get) return get(request.index, body);
    if (request.header.operation == Operation::describe) return answer_with(database_.describe(), body);
    return scan(request, body);
  }

  // As in YCSB, other requests may come between the read and the write of an rmw.
  Answer write(const Request& request, std::span<const u8> value, u8* body) const override {
    const Answer read =
        request.header.operation == Operation::rmw ? get(request.index, body) : Answer{Status::ok};
    if (read.status != Status::ok) return read;
    return database_.put(request.index, value) ? read : Answer{Status::failed};
  }

  Answer get(u64 index, u8* body) const {
    rocksdb::DB& reader = database_.reader();
    rocksdb::PinnableSlice value;
    const rocksdb::Status status =
        reader.Get(read_options_, reader.DefaultColumnFamily(), RecordKey(index).slice(), &value);
    if (status.IsNotFound()) return {Status::bad_index};
    if (!status.ok() || value.size() != value_bytes()) return {Status::failed};
    if (value.size() > max_body_bytes)
      return answer_with(ValueSummary{first_word_of(value), Digest::of(value.data(), value.size())}, body);
    std::memcpy(body, value.data(), value.size());
    return {Status::ok, value.size()};
  }

  // A hashed table can seek only to a key that exists, as every index of a read-only database does.
  Answer scan(const Request& request, u8* body) const {
    const std::unique_ptr<rocksdb::Iterator> cursor(database_.reader().NewIterator(read_options_));
    Digest digest;
    u64 records = 0;
    size_t body_bytes = sizeof(ScanSummary);
    for (cursor->Seek(RecordKey(request.index).slice()); cursor->Valid(); cursor->Next()) {
      const rocksdb::Slice value = cursor->value();
      digest.add(Digest::of(value.data(), value.size()));
      if (request.header.operation == Operation::list) {
        const ListedRecord listed{RecordKey::index_in(cursor->key()), first_word_of(value)};
        body_bytes += answer_with(listed, body + body_bytes).body_bytes;
      }
      if (++records == request.count) break;
    }
    if (!cursor->status().ok()) return {Status::failed};
    answer_with(ScanSummary{records, digest.value()}, body);
    return {Status::ok, body_bytes};
  }

  static Answer answer_with(const auto& contents, u8* body) {
    std::memcpy(body, &contents, sizeof(contents));
    return {Status::ok, sizeof(contents)};
  }

  mutable Database database_;
  rocksdb::ReadOptions read_options_;
};

}  // namespace
}  // namespace farseal::apps

int main(int argc, char** argv) {
  using namespace farseal::apps;
  Database::Settings settings;
  const auto load = [&](farseal_pager* pager, const DataSet& data) {
    return std::make_unique<RocksDbService>(pager, data, settings);
  };
  return run_program("rocksdb", argc, argv, load,
                     {number_flag("--value-size", least_value_bytes, max_value_bytes, settings.value_bytes),
                      number_flag("--writable", 0, 1, settings.is_writable)});
}
