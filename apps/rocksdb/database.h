// Builds a RocksDB database of seeded records in far memory, and opens it for reading.
#pragma once

#include <rocksdb/db.h>

#include <array>
#include <memory>

#include "apps/program.h"

namespace farseal::apps {

// The record's index in hexadecimal, so that keys sort as indices do, and then padding.
class RecordKey {
 public:
  static constexpr size_t digits = 16;

  explicit RecordKey(u64 index) {
    text_.fill('.');
    for (size_t at = digits; at-- > 0; index >>= 4) text_[at] = "0123456789abcdef"[index & 0xf];
  }
  rocksdb::Slice slice() const { return {text_.data(), text_.size()}; }

 private:
  std::array<char, key_bytes> text_;
};

class Database {
 public:
  // Throws if RocksDB reports a failure.
  Database(farseal_pager* pager, const DataSet& data);

  u64 records() const { return records_; }
  rocksdb::DB& reader() const { return *reader_; }

 private:
  u64 records_;
  std::unique_ptr<rocksdb::Env> environment_;
  std::unique_ptr<rocksdb::DB> reader_;
};

}  // namespace farseal::apps
