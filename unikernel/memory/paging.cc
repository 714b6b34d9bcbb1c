#include "unikernel/memory/paging.h"

#include "fabric/rnic/driver.h"
#include "unikernel/late.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

using dilos::Frame;
using dilos::PageNumber;

// The RNIC maps the file behind the guest's RAM, which has no hole below 4 GiB.
DmaBuffer for_rnic(u8* memory) {
  const u64 address = physical(memory);
  return {memory, address < 4 * gib ? address : address - 4 * gib + launch::guest_low_ram_bytes};
}

class KernelPlatform final : public Platform, public rnic::Waker {
 public:
  void* allocate_table(size_t bytes) override { return allocate(bytes, counters().metadata_bytes); }
  void* allocate_secret(size_t bytes) override {
    auto& secrets = shared_block().guest_secrets;
    if (!fits_within(secrets_used_, bytes, secrets.size()))
      kernel::stop(Text("the kernel has no room for more keys"));
    counters().buffer_bytes.add(bytes);
    return &secrets[std::exchange(secrets_used_, round_up(secrets_used_ + bytes, cache_line_bytes))];
  }
  DmaBuffer allocate_dma(size_t bytes) override { return for_rnic(allocate(bytes, counters().buffer_bytes)); }
  void fill_random(std::span<u8> bytes) override { kernel::fill_random(bytes); }
  u64 now_ns() override { return monotonic_ns(); }
  // No `pause`: an emulator leaves the guest for it, which takes longer than the wait.
  void relax(u64 /*turns*/) override {}
  void end_program(const Text& cause) override { kernel::stop(cause); }
  void wake_engine() override { ring_launcher(launch::rnic_vector); }

 private:
  static dilos::Counters& counters() { return shared_block().status.counters; }
  static u8* allocate(size_t bytes, Counter& counter) {
    counter.add(round_up(bytes, page_bytes));
    return allocate_pages(round_up(bytes, page_bytes) / page_bytes);
  }

  size_t secrets_used_ = 0;
};

// Frames are mapped where the RNIC or the CPU's engine filled them, and written back from there too. With one
// processor, a detached page is out of reach as soon as it has left the TLB.
class KernelHost final : public dilos::Host {
 public:
  Frame take_frame() override { return for_rnic(kernel::take_frame()); }
  void release_frame(Frame frame) override { kernel::release_frame(frame.data); }

  void install(PageNumber page, Frame frame, bool writing) override {
    // Another thread may have unmapped the page while this one waited for it.
    const Region* region = regions().find(page * page_bytes);
    const int protection = region != nullptr ? region->protection : PROT_NONE;
    prepare_to_execute(frame.data, protection);
    map_page(page * page_bytes, frame.data, protection, writing);
  }
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override {
    for (const dilos::Arrival& arrival : arrivals) {
      install(arrival.page, arrival.frame, false);
      entry_for(arrival.page * page_bytes).bits &= ~PageTableEntry::accessed;
    }
  }
  // install() never write-protects: the dirty bit tells us.
  void allow_writes(PageNumber /*page*/) override {}

  bool take_accessed(PageNumber page) override {
    PageTableEntry* entry = look_up(page * page_bytes).entry;
    if (entry == nullptr || !entry->has(PageTableEntry::accessed)) return false;
    entry->bits &= ~PageTableEntry::accessed;
    tlb_is_stale_ = true;
    return true;
  }

  void detach(std::span<dilos::Victim> victims) override {
    for (dilos::Victim& victim : victims) {
      const PageTableEntry entry = std::exchange(entry_for(victim.page * page_bytes), {});
      victim.dirty |= entry.has(PageTableEntry::dirty);
      victim.contents = for_rnic(entry.frame());
      if (!victim.dirty) kernel::release_frame(entry.frame());
    }
    // A victim's accessed bit was clear, so it is in the TLB only if the bit was cleared since the last
    // flush.
    if (std::exchange(tlb_is_stale_, false)) flush_all_pages();
  }
  bool flushed() override { return true; }

  void drop(std::span<const PageNumber> pages) override {
    for (const PageNumber page : pages) {
      kernel::release_frame(std::exchange(entry_for(page * page_bytes), {}).frame());
      flush_page(page * page_bytes);
    }
  }

 private:
  bool tlb_is_stale_ = false;
};

constinit KernelPlatform platform;
constinit KernelHost host;
constinit Late<rnic::Driver> driver;
constinit Late<dilos::Pager> the_pager;

}  // namespace

void start_paging() {
  launch::SharedBlock& block = shared_block();
  const auto [route, refusal] =
      secure::choose_route(block.paging.crypto, nullptr, block.guest.cpu_is_emulated);
  if (refusal != nullptr) {
    stop(Text("the ", name_of(block.paging.crypto), " engine cannot work in this guest: ", refusal));
  }
  if (block.paging.workers > 1) stop(Text("the unikernel has one vCPU, and so one worker"));
  block.status.crypto_in_use = route.crypto;
  reserve_frames(block.paging.local_bytes / page_bytes);
  the_pager.construct(platform, host, driver.construct(block.device, platform),
                      block.paging.for_pager(route, 1), block.status.counters);
}

Platform& kernel_platform() { return platform; }
dilos::Pager& pager() { return *the_pager; }

}  // namespace farseal::kernel
