// The core's memory, clock and entropy in a Linux process.
#pragma once

#include <vector>

#include "base/platform.h"
#include "base/posix/mapping.h"
#include "base/spin_lock.h"
#include "dilos/counters.h"

namespace farseal::linux_host {

class ProcessPlatform final : public Platform {
 public:
  ProcessPlatform(std::span<u8> dma_memory, dilos::Counters& counters)
      : dma_memory_(dma_memory), counters_(counters) {}
  ~ProcessPlatform();

  void* allocate_table(size_t bytes) override;
  void* allocate_secret(size_t bytes) override;
  DmaBuffer allocate_dma(size_t bytes) override;
  void fill_random(std::span<u8> bytes) override;
  u64 now_ns() override;
  void relax(u64 turns) override;
  void end_program(const Text& cause) override;

 private:
  // Tables are carved from mappings of their own, because malloc() is not safe in a signal handler.
  struct alignas(cache_line_bytes) Chunk {
    Chunk* previous;
  };

  std::span<u8> dma_memory_;
  dilos::Counters& counters_;
  size_t dma_used_ = 0;
  std::vector<posix::Mapping> secrets_;

  SpinLock tables_lock_;
  Chunk* newest_chunk_ = nullptr;
  std::span<u8> table_space_;
};

}  // namespace farseal::linux_host
