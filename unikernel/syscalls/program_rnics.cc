// The calls of launch/program_rnic.h.
#include "launch/program_rnic.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u64 addresses_per_rnic = program_devices_bytes / launch::most_program_rnics;
constexpr u64 dma_offset = gib;

std::array<std::optional<LauncherDevice>, launch::most_program_rnics> rnics;

// It reads the DMA memory's size only before the program can change it.
std::optional<LauncherDevice> map_for_program(u32 number, u64 address) {
  const u32 slot = launch::first_program_rnic_slot + 2 * number;
  const PciDevice rings = PciDevice::in_slot(slot);
  const PciDevice memory = PciDevice::in_slot(slot + 1);
  if (!has_launcher() || rings.read(0) != ivshmem || memory.read(0) != ivshmem) return std::nullopt;
  const LauncherDevice device(rings);
  const u64 dma_bytes = device.block->dma_bytes;
  if (!fits_within(dma_offset, dma_bytes, addresses_per_rnic)) return std::nullopt;
  map_program_device(address, physical(device.block), launch::shared_block_bytes);
  map_program_device(address + dma_offset, physical(memory.map(ivshmem_memory_bar, dma_bytes, true)),
                     dma_bytes);
  return device;
}

i64 map_rnic(u64 number, u64 answer) {
  if (number >= rnics.size()) return -ENODEV;
  const KernelLocked locked;
  const u64 address = program_devices_base + number * addresses_per_rnic;
  if (!rnics[number]) rnics[number] = map_for_program(number, address);
  if (!rnics[number]) return -ENODEV;
  return reply_with(answer, launch::ProgramRnic{reinterpret_cast<launch::SharedBlock*>(address),
                                                reinterpret_cast<u8*>(address + dma_offset)});
}

// The RNIC raises no interrupt, so an idle core looks between its naps.
class ServerWanted final : public adios::Condition {
 public:
  explicit ServerWanted(const launch::SharedBlock& block) : block_(block) {}
  bool holds() override {
    return block_.device.server_asleep == 0 || !block_.device.requests.empty() ||
           block_.status.finish_requested != 0;
  }

 private:
  const launch::SharedBlock& block_;
};

}  // namespace

Outcome program_rnic_syscall(const Syscall& call) {
  if (call.number == launch::call_map_rnic) return map_rnic(call[0], call[1]);
  if (call.number != launch::call_wake_rnic && call.number != launch::call_await_rnic) return std::nullopt;
  if (call[0] >= rnics.size() || !rnics[call[0]]) return -ENODEV;
  const LauncherDevice& rnic = *rnics[call[0]];
  if (call.number == launch::call_wake_rnic) {
    rnic.ring(static_cast<u16>(call[1]));
  } else {
    ServerWanted wanted(*rnic.block);
    scheduler().wait_until(wanted);
  }
  return 0;
}

}  // namespace farseal::kernel
