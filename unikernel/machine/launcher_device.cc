#include "unikernel/machine/launcher_device.h"

#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr u32 ivshmem_identity = 0x1110'1af4;
constexpr u32 registers_bar = 0x10;
constexpr u32 memory_bar = 0x18;  // 64 bits
constexpr size_t doorbell_offset = 12;

launch::SharedBlock* block;
volatile u32* doorbell;

u32 read_configuration(u32 device, u32 offset) {
  write_port32(0xcf8, 0x8000'0000 | device << 11 | offset);
  return read_port<u32>(0xcfc);
}

}  // namespace

void find_launcher() {
  for (u32 device = 0; device < 32; ++device) {
    if (read_configuration(device, 0) != ivshmem_identity) continue;
    const u64 registers = round_down(read_configuration(device, registers_bar), 16);
    const u64 memory = round_down(read_configuration(device, memory_bar), 16) |
                       u64{read_configuration(device, memory_bar + 4)} << 32;
    extend_direct_map(memory, memory + launch::shared_block_bytes);
    auto* found = reinterpret_cast<launch::SharedBlock*>(direct(memory));
    if (found->layout != launch::shared_block_layout)
      stop(Text("the kernel and its launcher are different releases"));
    block = found;
    doorbell = reinterpret_cast<volatile u32*>(direct(registers + doorbell_offset));
    return;
  }
  stop(Text("this machine has no link to a memory node; start the image with `farseal boot`"));
}

bool has_launcher() { return block != nullptr; }

launch::SharedBlock& shared_block() { return *block; }

void ring_launcher(u32 vector) {
  std::atomic_thread_fence(std::memory_order_release);
  *doorbell = launch::launcher_peer << 16 | vector;
}

}  // namespace farseal::kernel
