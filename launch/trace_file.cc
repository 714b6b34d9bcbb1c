#include "launch/trace_file.h"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>

#include "base/linked_queue.h"
#include "base/posix/files.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::launch {
namespace {

using dilos::TraceRecord;

constexpr u64 flush_every_ns = 2'000'000;
constexpr size_t header_bytes = 256;

constinit SpinLock files_lock;
constinit LinkedQueue<TraceFile> files;

// Version 1.0 of the .npy format. It is padded to a fixed size, so that the count can be rewritten.
std::array<char, header_bytes> header_for(u64 count) {
  constexpr std::array<char, 10> start{
      '\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header_bytes - 10), 0};
  const Text fields(
      "{'descr': [('time_ns', '<u8'), ('page', '<u8'), ('wait_ns', '<u8'), ('thread', '<u4'), ('space', "
      "'<u2'), "
      "('kind', 'u1'), ('writing', '?')], 'fortran_order': False, 'shape': (",
      count, ",)}");
  std::array<char, header_bytes> header{};
  header.fill(' ');
  std::ranges::copy(fields.view(), std::ranges::copy(start, header.begin()).out);
  header.back() = '\n';
  return header;
}

bool write_at(int file, std::span<const std::byte> bytes, u64 offset) {
  for (ssize_t done = 0; !bytes.empty(); bytes = bytes.subspan(done), offset += done) {
    done = pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (done <= 0) return false;
  }
  return true;
}

}  // namespace

// A trace shows where the program's memory lies and how it is used, so the file is private.
TraceFile::TraceFile(const std::string& path, dilos::TraceRing& ring, u64 local_pages)
    : path_(path), ring_(ring) {
  if (stat(path.c_str(), &opened_) == 0 && !S_ISREG(opened_.st_mode))
    posix::fail("cannot write a trace to ", path, ": it is not a regular file");
  file_ = posix::Descriptor(
      posix::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0600),
                     "write a trace to ", path));
  posix::checked(fstat(file_.get(), &opened_), "examine ", path);
  posix::keep_from_others(file_.get(), path.c_str());
  const TraceRecord start{.page = local_pages, .wait_ns = dilos::trace_format};
  posix::checked(append({&start, 1}) ? 0 : -1, "write a trace to ", path);
  thread_ = posix::start_quiet_thread("farseal-trace", [this] {
    while (is_closing_ == 0) {
      flush();
      posix::futex_wait(is_closing_, 0, flush_every_ns);
    }
  });
  const posix::SignalsBlocked quiet;
  const Locked locked(files_lock);
  files.push_back(*this);
}

TraceFile::~TraceFile() {
  is_closing_ = 1;
  posix::futex_wake(is_closing_);
  thread_.join();
  const posix::SignalsBlocked quiet;
  flush();
  const Locked locked(files_lock);
  files.sift([this](const TraceFile& file) { return &file == this; });
}

void TraceFile::flush_all() {
  const TryLocked held(files_lock);  // a child of fork() may have inherited it locked
  for (TraceFile* file = held ? files.front() : nullptr; file != nullptr; file = file->next) file->flush();
}

// After a failure the records are thrown away, since the program would otherwise wait for room in the ring.
void TraceFile::flush() {
  if (getpid() != owner_) return;
  while (!lock_.try_lock()) sched_yield();
  for (int part = 0; part < 2; ++part) {  // the ring may wrap
    const std::span<const TraceRecord> records = ring_.peek();
    if (!records.empty() && !has_failed_ && !append(records)) {
      has_failed_ = true;
      posix::log("the trace in ", path_, " ends early: ", strerrordesc_np(errno));
    }
    ring_.take(records.size());
  }
  lock_.unlock();
}

bool TraceFile::append(std::span<const TraceRecord> records) {
  // The program may have closed the descriptor, and opened a file of its own under that number.
  struct stat now {};
  if (fstat(file_.get(), &now) != 0 || now.st_dev != opened_.st_dev || now.st_ino != opened_.st_ino) {
    errno = EBADF;
    return false;
  }
  if (!write_at(file_.get(), std::as_bytes(records), header_bytes + count_ * sizeof(TraceRecord)))
    return false;
  count_ += records.size();
  const auto header = header_for(count_);
  return write_at(file_.get(), std::as_bytes(std::span(header)), 0);
}

}  // namespace farseal::launch
