#include "apps/rocksdb/far_file_system.h"

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "apps/rocksdb/far_file.h"

namespace farseal::apps {
namespace {

using rocksdb::FileOptions;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using Path = std::string;

// RocksDB joins names carelessly: "/db//CURRENT" and "/db/" must find "/db/CURRENT" and "/db".
Path normalized(const Path& path) {
  Path result;
  for (const char letter : path) {
    if (letter != '/' || !result.ends_with('/')) result += letter;
  }
  if (result.ends_with('/')) result.pop_back();
  return result;
}

class Directory final : public rocksdb::FSDirectory {
 public:
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
};

struct HeldLock final : rocksdb::FileLock {
  explicit HeldLock(Path locked) : path(std::move(locked)) {}
  Path path;
};

class FarFileSystem final : public rocksdb::FileSystem {
 public:
  FarFileSystem(farseal_pager* pager, size_t max_file_bytes)
      : pager_(pager), max_file_bytes_(max_file_bytes) {}

  const char* Name() const override { return "FarFileSystem"; }

  IOStatus NewSequentialFile(const Path& path, const FileOptions&,
                             std::unique_ptr<rocksdb::FSSequentialFile>* result, IODebugContext*) override {
    const auto file = find(path);
    if (!file) return IOStatus::PathNotFound(path);
    *result = std::make_unique<FarFileReader>(file);
    return IOStatus::OK();
  }

  IOStatus NewRandomAccessFile(const Path& path, const FileOptions&,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* result,
                               IODebugContext*) override {
    const auto file = find(path);
    if (!file) return IOStatus::PathNotFound(path);
    *result = std::make_unique<FarFileMapping>(file);
    return IOStatus::OK();
  }

  IOStatus NewWritableFile(const Path& path, const FileOptions&,
                           std::unique_ptr<rocksdb::FSWritableFile>* result, IODebugContext*) override {
    std::shared_ptr<FarFile> file;
    try {
      file = std::make_shared<FarFile>(pager_, max_file_bytes_);
    } catch (const std::runtime_error& error) {  // RocksDB is not exception-safe
      return IOStatus::IOError(path, error.what());
    }
    *result = std::make_unique<FarFileWriter>(file);
    const std::lock_guard guard(mutex_);
    files_[normalized(path)] = file;
    return IOStatus::OK();
  }

  IOStatus FileExists(const Path& path, const IOOptions&, IODebugContext*) override {
    if (find(path) || has_directory(path)) return IOStatus::OK();
    return IOStatus::NotFound(path);
  }

  IOStatus GetFileSize(const Path& path, const IOOptions&, u64* bytes, IODebugContext*) override {
    const auto file = find(path);
    if (!file) return IOStatus::PathNotFound(path);
    *bytes = file->size();
    return IOStatus::OK();
  }

  IOStatus GetFileModificationTime(const Path&, const IOOptions&, u64*, IODebugContext*) override {
    return IOStatus::NotSupported("far files keep no times");
  }

  // Whoever has the file open keeps its region until they close it.
  IOStatus DeleteFile(const Path& path, const IOOptions&, IODebugContext*) override {
    const std::lock_guard guard(mutex_);
    if (files_.erase(normalized(path)) > 0) return IOStatus::OK();
    return IOStatus::PathNotFound(path);
  }

  IOStatus RenameFile(const Path& from, const Path& to, const IOOptions&, IODebugContext*) override {
    const std::lock_guard guard(mutex_);
    const auto entry = files_.extract(normalized(from));
    if (entry.empty()) return IOStatus::PathNotFound(from);
    files_[normalized(to)] = entry.mapped();
    return IOStatus::OK();
  }

  IOStatus NewDirectory(const Path& path, const IOOptions&, std::unique_ptr<rocksdb::FSDirectory>* result,
                        IODebugContext*) override {
    if (!has_directory(path)) return IOStatus::PathNotFound(path);
    *result = std::make_unique<Directory>();
    return IOStatus::OK();
  }

  IOStatus CreateDir(const Path& path, const IOOptions&, IODebugContext*) override {
    const std::lock_guard guard(mutex_);
    if (directories_.insert(normalized(path)).second) return IOStatus::OK();
    return IOStatus::IOError(path, "exists");
  }

  IOStatus CreateDirIfMissing(const Path& path, const IOOptions&, IODebugContext*) override {
    const std::lock_guard guard(mutex_);
    directories_.insert(normalized(path));
    return IOStatus::OK();
  }

  IOStatus DeleteDir(const Path& path, const IOOptions&, IODebugContext*) override {
    const std::lock_guard guard(mutex_);
    if (!files_in(path).empty()) return IOStatus::IOError(path, "is not empty");
    if (directories_.erase(normalized(path)) > 0) return IOStatus::OK();
    return IOStatus::PathNotFound(path);
  }

  IOStatus IsDirectory(const Path& path, const IOOptions&, bool* result, IODebugContext*) override {
    *result = has_directory(path);
    if (*result || find(path)) return IOStatus::OK();
    return IOStatus::PathNotFound(path);
  }

  IOStatus GetChildren(const Path& path, const IOOptions&, std::vector<Path>* names,
                       IODebugContext*) override {
    if (!has_directory(path)) return IOStatus::NotFound(path);
    const std::lock_guard guard(mutex_);
    *names = files_in(path);
    return IOStatus::OK();
  }

  IOStatus LockFile(const Path& path, const IOOptions&, rocksdb::FileLock** lock, IODebugContext*) override {
    const std::lock_guard guard(mutex_);
    *lock = locked_.insert(normalized(path)).second ? new HeldLock(normalized(path)) : nullptr;
    if (*lock != nullptr) return IOStatus::OK();
    return IOStatus::IOError(path, "is already locked");
  }

  IOStatus UnlockFile(rocksdb::FileLock* lock, const IOOptions&, IODebugContext*) override {
    const std::unique_ptr<HeldLock> held(static_cast<HeldLock*>(lock));
    const std::lock_guard guard(mutex_);
    locked_.erase(held->path);
    return IOStatus::OK();
  }

  IOStatus GetAbsolutePath(const Path& path, const IOOptions&, Path* result, IODebugContext*) override {
    *result = normalized("/" + path);
    return IOStatus::OK();
  }

  IOStatus GetTestDirectory(const IOOptions&, Path*, IODebugContext*) override {
    return IOStatus::NotSupported("a far file system has no test directory");
  }

 private:
  std::shared_ptr<FarFile> find(const Path& path) {
    const std::lock_guard guard(mutex_);
    const auto entry = files_.find(normalized(path));
    return entry == files_.end() ? nullptr : entry->second;
  }

  bool has_directory(const Path& path) {
    const std::lock_guard guard(mutex_);
    return directories_.contains(normalized(path));
  }

  // The caller holds mutex_.
  std::vector<Path> files_in(const Path& directory) const {
    const Path prefix = normalized(directory) + '/';
    std::vector<Path> names;
    for (auto entry = files_.lower_bound(prefix); entry != files_.end(); ++entry) {
      if (!entry->first.starts_with(prefix)) break;
      if (entry->first.find('/', prefix.size()) == Path::npos) {
        names.push_back(entry->first.substr(prefix.size()));
      }
    }
    return names;
  }

  farseal_pager* pager_;
  size_t max_file_bytes_;
  std::mutex mutex_;
  std::map<Path, std::shared_ptr<FarFile>> files_;
  std::set<Path> directories_;
  std::set<Path> locked_;
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> make_far_file_system(farseal_pager* pager, size_t max_file_bytes) {
  return std::make_shared<FarFileSystem>(pager, max_file_bytes);
}

}  // namespace farseal::apps
