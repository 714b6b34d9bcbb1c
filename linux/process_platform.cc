#include "linux/process_platform.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <cerrno>

#include "base/posix/clock.h"
#include "base/posix/raw_syscall.h"
#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

constexpr size_t chunk_bytes = 1 * mib;

// A wait this long may be for a thread that wants this very core.
constexpr u64 turns_per_yield = 2048;

}  // namespace

ProcessPlatform::~ProcessPlatform() {
  for (const posix::Mapping& secret : secrets_) wipe(secret.data(), secret.size());
  while (newest_chunk_ != nullptr) munmap(std::exchange(newest_chunk_, newest_chunk_->previous), chunk_bytes);
}

void* ProcessPlatform::allocate_table(size_t bytes) {
  bytes = round_up(bytes, cache_line_bytes);
  if (bytes > chunk_bytes - sizeof(Chunk)) stop(Text("a table of ", bytes, " bytes is too large"));
  const Locked locked(tables_lock_);
  if (table_space_.size() < bytes) {
    const i64 address = raw_syscall(SYS_mmap, nullptr, chunk_bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address < 0) stop_program("get memory for the pager's tables", address);
    newest_chunk_ = new (reinterpret_cast<void*>(address)) Chunk{newest_chunk_};
    table_space_ = std::span(reinterpret_cast<u8*>(address), chunk_bytes).subspan(sizeof(Chunk));
  }
  counters_.metadata_bytes.add(bytes);
  return std::exchange(table_space_, table_space_.subspan(bytes)).data();
}

void* ProcessPlatform::allocate_secret(size_t bytes) {
  counters_.buffer_bytes.add(bytes);
  return secrets_.emplace_back(posix::Mapping::secret(bytes)).data();
}

DmaBuffer ProcessPlatform::allocate_dma(size_t bytes) {
  bytes = round_up(bytes, page_bytes);
  if (!fits_within(dma_used_, bytes, dma_memory_.size())) stop(Text("the RNIC's buffers are used up"));
  counters_.buffer_bytes.add(bytes);
  return DmaBuffer{dma_memory_.data(), 0}.at(std::exchange(dma_used_, dma_used_ + bytes));
}

void ProcessPlatform::fill_random(std::span<u8> bytes) {
  while (!bytes.empty()) {
    const i64 filled = raw_syscall(SYS_getrandom, bytes.data(), bytes.size(), 0);
    if (filled < 0 && filled != -EINTR) stop_program("get a random key", filled);
    bytes = bytes.subspan(std::max<i64>(filled, 0));
  }
}

u64 ProcessPlatform::now_ns() { return posix::monotonic_ns(); }

void ProcessPlatform::relax(u64 turns) {
  if (turns % turns_per_yield == turns_per_yield - 1) raw_syscall(SYS_sched_yield);
}

void ProcessPlatform::end_program(const Text& cause) { stop_program(cause); }

}  // namespace farseal::linux_host
