#include "unikernel/machine/launcher_device.h"

#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr size_t doorbell_offset = 12;

launch::SharedBlock* block;
std::optional<LauncherDevice> launcher;

}  // namespace

LauncherDevice::LauncherDevice(PciDevice device)
    : block(reinterpret_cast<launch::SharedBlock*>(
          device.map(ivshmem_memory_bar, launch::shared_block_bytes, true))),
      doorbell(reinterpret_cast<volatile u32*>(device.map(0, 256) + doorbell_offset)) {
  if (block->layout != launch::shared_block_layout)
    stop(Text("the kernel and its launcher are different releases"));
}

void LauncherDevice::ring(u32 vector) const {
  std::atomic_thread_fence(std::memory_order_release);
  *doorbell = launch::launcher_peer << 16 | vector;
}

void find_launcher() {
  const std::optional<PciDevice> device = PciDevice::find(std::array{ivshmem}, 1);
  if (!device) {
    block = reinterpret_cast<launch::SharedBlock*>(allocate_pages(sizeof(*block) / page_bytes + 1));
    return;
  }
  launcher = LauncherDevice(*device);
  block = launcher->block;
}

bool has_launcher() { return launcher.has_value(); }

launch::SharedBlock& shared_block() { return *block; }

void ring_launcher(u32 vector) { launcher->ring(vector); }

void wipe_own_secrets() {
  if (block != nullptr) wipe(block->guest_secrets.data(), block->guest_secrets.size());
}

}  // namespace farseal::kernel
