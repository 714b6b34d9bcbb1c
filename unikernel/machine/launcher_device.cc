#include "unikernel/machine/launcher_device.h"

#include "unikernel/machine/pci.h"
#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr std::array<u32, 1> ivshmem{0x1110'1af4};
constexpr size_t doorbell_offset = 12;

launch::SharedBlock* block;
volatile u32* doorbell;

}  // namespace

void find_launcher() {
  const std::optional<PciDevice> device = PciDevice::find(ivshmem, 1);
  if (!device) {
    block = reinterpret_cast<launch::SharedBlock*>(allocate_pages(sizeof(*block) / page_bytes + 1));
    return;
  }
  auto* found = reinterpret_cast<launch::SharedBlock*>(device->map(2, launch::shared_block_bytes, true));
  if (found->layout != launch::shared_block_layout)
    stop(Text("the kernel and its launcher are different releases"));
  block = found;
  doorbell = reinterpret_cast<volatile u32*>(device->map(0, 256) + doorbell_offset);
}

bool has_launcher() { return doorbell != nullptr; }

launch::SharedBlock& shared_block() { return *block; }

void ring_launcher(u32 vector) {
  std::atomic_thread_fence(std::memory_order_release);
  *doorbell = launch::launcher_peer << 16 | vector;
}

void wipe_own_secrets() {
  if (block != nullptr) wipe(block->guest_secrets.data(), block->guest_secrets.size());
}

}  // namespace farseal::kernel
