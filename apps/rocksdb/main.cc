// rocksdb: GET and SCAN on an unpatched RocksDB whose tables are in far memory.
#include "apps/program.h"
#include "apps/rocksdb/database.h"

namespace farseal::apps {
namespace {

class RocksDbService final : public Service {
 public:
  RocksDbService(farseal_pager* pager, const DataSet& data) : database_(pager, data) {}

 private:
  u64 items() const override { return database_.records(); }

  u64 max_count(Operation operation) const override {
    if (operation == Operation::get) return 1;
    return operation == Operation::scan ? max_scan_records : 0;
  }

  Answer answer(const Request& request, u8* body) const override {
    const RecordKey key(request.index);
    return request.header.operation == Operation::get ? get(key, body) : scan(key, request.count, body);
  }

  Answer get(const RecordKey& key, u8* body) const {
    rocksdb::DB& reader = database_.reader();
    rocksdb::PinnableSlice value;
    const rocksdb::Status status =
        reader.Get(read_options_, reader.DefaultColumnFamily(), key.slice(), &value);
    if (!status.ok() || value.size() != value_bytes) return {Status::failed};
    std::memcpy(body, value.data(), value_bytes);
    return {Status::ok, value_bytes};
  }

  // A hashed table can seek only to a key that exists, which `first` does. From there it walks in order.
  Answer scan(const RecordKey& first, u64 count, u8* body) const {
    const std::unique_ptr<rocksdb::Iterator> cursor(database_.reader().NewIterator(read_options_));
    Digest digest;
    u64 records = 0;
    for (cursor->Seek(first.slice()); cursor->Valid(); cursor->Next()) {
      const rocksdb::Slice value = cursor->value();
      digest.add(Digest::of(value.data(), value.size()));
      if (++records == count) break;
    }
    if (!cursor->status().ok()) return {Status::failed};
    const ScanSummary summary{records, digest.value()};
    std::memcpy(body, &summary, sizeof(summary));
    return {Status::ok, sizeof(summary)};
  }

  Database database_;
  rocksdb::ReadOptions read_options_;
};

std::unique_ptr<Service> load(farseal_pager* pager, const DataSet& data) {
  return std::make_unique<RocksDbService>(pager, data);
}

}  // namespace
}  // namespace farseal::apps

int main(int argc, char** argv) {
  return farseal::apps::run_program("rocksdb", argc, argv, farseal::apps::load);
}
