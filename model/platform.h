// What the core needs from a host, with a virtual clock and seeded keys.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "apps/seeded_words.h"
#include "base/platform.h"
#include "model/timeline.h"

namespace farseal::model {

class VirtualPlatform final : public Platform {
 public:
  explicit VirtualPlatform(Timeline& timeline) : timeline_(timeline) {}

  // A DmaBuffer's address is an offset into this.
  std::span<u8> memory() const { return memory_.bytes(); }

  void* allocate_table(size_t bytes) override { return allocate(bytes, cache_line_bytes).data; }
  void* allocate_secret(size_t bytes) override { return allocate_table(bytes); }
  DmaBuffer allocate_dma(size_t bytes) override { return allocate(bytes, page_bytes); }
  void fill_random(std::span<u8> bytes) override {
    for (u8& byte : bytes) byte = static_cast<u8>(apps::seeded_word(0, random_bytes_++));
  }
  u64 now_ns() override { return timeline_.now_ns(); }
  void relax(u64 /*turns*/) override { timeline_.end_turn(); }

 private:
  DmaBuffer allocate(size_t bytes, size_t alignment) {
    const size_t start = round_up(used_, alignment);
    if (!fits_within(start, bytes, memory_.size())) stop(Text("the model's memory is used up"));
    used_ = start + bytes;
    return {memory_.data() + start, start};
  }

  // An exception could not leave a core's stack.
  void end_program(const Text& cause) override {
    std::fprintf(stderr, "farseal: %s\n", cause.c_str());
    std::_Exit(1);
  }

  Timeline& timeline_;
  posix::Mapping memory_ = posix::Mapping::anonymous(256 * mib);
  size_t used_ = 0;
  u64 random_bytes_ = 0;
};

}  // namespace farseal::model
