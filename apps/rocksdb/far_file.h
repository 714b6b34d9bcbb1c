// A file in a far region, and RocksDB's three ways to open one.
#pragma once

#include <rocksdb/file_system.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>

#include "apps/far_region.h"

namespace farseal::apps {

// Append-only, with one writer and any number of readers.
class FarFile {
 public:
  FarFile(farseal_pager* pager, size_t capacity) : region_(pager, capacity), capacity_(capacity) {}

  size_t size() const { return size_.load(std::memory_order_acquire); }

  // Points into the region and touches none of it. Cut short at the end of the file.
  rocksdb::Slice view(u64 offset, size_t bytes) const {
    const size_t end = size();
    const size_t start = std::min(offset, end);
    return {region_.as<char>() + start, std::min(bytes, end - start)};
  }

  rocksdb::IOStatus append(const rocksdb::Slice& data) {
    const size_t end = size();
    if (!fits_within(end, data.size(), capacity_)) return rocksdb::IOStatus::NoSpace("a far file is full");
    std::memcpy(region_.as<char>() + end, data.data(), data.size());
    size_.store(end + data.size(), std::memory_order_release);
    return rocksdb::IOStatus::OK();
  }

 private:
  FarRegion region_;
  size_t capacity_;
  std::atomic<size_t> size_ = 0;
};

class FarFileMapping final : public rocksdb::FSRandomAccessFile {
 public:
  explicit FarFileMapping(std::shared_ptr<const FarFile> file) : file_(std::move(file)) {}

  rocksdb::IOStatus Read(u64 offset, size_t bytes, const rocksdb::IOOptions&, rocksdb::Slice* result, char*,
                         rocksdb::IODebugContext*) const override {
    *result = file_->view(offset, bytes);
    return rocksdb::IOStatus::OK();
  }

 private:
  std::shared_ptr<const FarFile> file_;
};

class FarFileReader final : public rocksdb::FSSequentialFile {
 public:
  explicit FarFileReader(std::shared_ptr<const FarFile> file) : file_(std::move(file)) {}

  // Copies, because some of RocksDB's sequential readers look only in the buffer that they passed.
  rocksdb::IOStatus Read(size_t bytes, const rocksdb::IOOptions&, rocksdb::Slice* result, char* buffer,
                         rocksdb::IODebugContext*) override {
    const rocksdb::Slice part = file_->view(offset_, bytes);
    std::memcpy(buffer, part.data(), part.size());
    offset_ += part.size();
    *result = {buffer, part.size()};
    return rocksdb::IOStatus::OK();
  }

  rocksdb::IOStatus Skip(u64 bytes) override {
    offset_ += file_->view(offset_, bytes).size();
    return rocksdb::IOStatus::OK();
  }

 private:
  std::shared_ptr<const FarFile> file_;
  u64 offset_ = 0;
};

class FarFileWriter final : public rocksdb::FSWritableFile {
 public:
  explicit FarFileWriter(std::shared_ptr<FarFile> file) : file_(std::move(file)) {}

  using FSWritableFile::Append;
  rocksdb::IOStatus Append(const rocksdb::Slice& data, const rocksdb::IOOptions&,
                           rocksdb::IODebugContext*) override {
    return file_->append(data);
  }
  u64 GetFileSize(const rocksdb::IOOptions&, rocksdb::IODebugContext*) override { return file_->size(); }

  // Appended bytes are already where they will stay.
  rocksdb::IOStatus Flush(const rocksdb::IOOptions&, rocksdb::IODebugContext*) override { return {}; }
  rocksdb::IOStatus Sync(const rocksdb::IOOptions&, rocksdb::IODebugContext*) override { return {}; }
  rocksdb::IOStatus Close(const rocksdb::IOOptions&, rocksdb::IODebugContext*) override { return {}; }

 private:
  std::shared_ptr<FarFile> file_;
};

}  // namespace farseal::apps
