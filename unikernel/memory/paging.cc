#include "unikernel/memory/paging.h"

#include "fabric/rnic/driver.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/ram_file.h"
#include "unikernel/machine/spinning.h"
#include "unikernel/memory/page_host.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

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
  void relax(u64 turns) override {
    constexpr u64 turns_per_look = 16;
    if (turns % turns_per_look == turns_per_look - 1) run_fibers();
    spin(turns);
  }
  void note_long_walk() override { run_fibers(); }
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

constinit KernelPlatform platform;
constinit PageHost host;
constinit Late<rnic::Driver> driver;
constinit Late<dilos::Pager> the_pager;
constinit RamFile ram_file;

secure::Route choose_route(secure::Crypto wanted) {
  using secure::Crypto;
  if (!has_launcher() && wanted == Crypto::rnic)
    stop(Text("crypto=rnic needs a launcher; use auto, aesni or vaes"));
  if (!has_launcher() && wanted == Crypto::automatic)
    wanted = secure::vaes_engine().engine != nullptr ? Crypto::vaes : Crypto::aesni;
  const auto [route, refusal] = secure::choose_route(wanted, nullptr, shared_block().guest.cpu_is_emulated);
  if (refusal != nullptr) stop(Text("the ", name_of(wanted), " engine cannot work in this guest: ", refusal));
  return route;
}

RamFile find_ram_file(const BootFacts& facts) {
  const u64 bytes = shared_block().dma_bytes;
  const std::optional<RamFile> found = RamFile::behind(facts.ram, bytes);
  if (!found) stop(Text("the firmware's memory map does not fit the guest's ", bytes / mib, " MiB of RAM"));
  return *found;
}

}  // namespace

void start_paging(const BootFacts& facts, fabric::Link* link) {
  launch::SharedBlock& block = shared_block();
  if (has_launcher()) ram_file = find_ram_file(facts);
  const secure::Route route = choose_route(block.options.choice<secure::Crypto>("crypto"));
  block.status.crypto_in_use = route.crypto;
  reserve_frames(block.options.number("local") / page_bytes);
  if (link == nullptr) link = &driver.construct(block.device, platform);
  freshness::Forest* forest = block.create_forest(platform, *link);
  dilos::PagerSettings settings = block.pager_settings(route, core_count(), forest);
  settings.has_dirty_bits = true;
  the_pager.construct(platform, host, *link, settings, block.status.counters);
  fit_host_to_cap();
  block.resize.is_heard = 1;
}

void fit_host_to_cap() { host.fit_to(pager().cap_pages()); }

Platform& kernel_platform() { return platform; }
dilos::Pager& pager() { return *the_pager; }

FarMemory far_memory() {
  const u64 total = std::atomic_ref(shared_block().far_bytes).load();
  return {total, total - std::min(total, pager().counters().remote_bytes.get())};
}

DmaBuffer for_rnic(u8* memory) { return {memory, ram_file.offset_of(physical(memory))}; }

}  // namespace farseal::kernel
