// The `trace` option: copies a pager's records to a file in numpy's format. The file is whole after each
// copy, so one that is being written, or whose program was killed, can be read.
#pragma once

#include <sys/stat.h>

#include <string>
#include <thread>

#include "base/posix/descriptor.h"
#include "base/spin_lock.h"
#include "dilos/trace.h"

namespace farseal::launch {

class TraceFile {
 public:
  // Throws if the file cannot be written.
  TraceFile(const std::string& path, dilos::TraceRing& ring, u64 local_pages);
  ~TraceFile();

  // For a process that is ending. Safe in a signal handler, and does nothing in a child of fork().
  static void flush_all();

  TraceFile* next = nullptr;

 private:
  void flush();
  bool append(std::span<const dilos::TraceRecord> records);

  std::string path_;
  dilos::TraceRing& ring_;
  posix::Descriptor file_;
  struct stat opened_ {};
  pid_t owner_ = getpid();
  SpinLock lock_;
  u64 count_ = 0;
  bool has_failed_ = false;
  std::atomic<u32> is_closing_{0};
  std::thread thread_;
};

}  // namespace farseal::launch
