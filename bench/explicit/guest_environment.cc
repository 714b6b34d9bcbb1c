#include "bench/explicit/guest_environment.h"

#include <x86intrin.h>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/rnic/driver.h"
#include "launch/program_rnic.h"
#include "linux/process_platform.h"

namespace farseal::bench {
namespace {

using posix::raw_syscall;

// A Linux process's, but for what the unikernel lacks: a clock that needs no system call, and mlock().
class GuestPlatform final : public Platform {
 public:
  explicit GuestPlatform(const launch::ProgramRnic& rnic)
      : process_({rnic.dma_memory, rnic.block->dma_bytes}, rnic.block->status.counters),
        secrets_(rnic.block->guest_secrets),
        ns_per_tick_32_32_((u64{1'000'000'000} << 32) / rnic.block->guest.tsc_hz) {}

  void* allocate_table(size_t bytes) override { return process_.allocate_table(bytes); }
  // The launcher keeps these out of swap, and wipes them.
  void* allocate_secret(size_t bytes) override {
    bytes = round_up(bytes, cache_line_bytes);
    if (bytes > secrets_.size()) stop(Text("the RNIC's block has no room for more keys"));
    return std::exchange(secrets_, secrets_.subspan(bytes)).data();
  }
  DmaBuffer allocate_dma(size_t bytes) override { return process_.allocate_dma(bytes); }
  // By way of the stack, since a system call cannot write to the secrets.
  void fill_random(std::span<u8> bytes) override {
    std::array<u8, 256> random{};
    for (size_t done = 0; done < bytes.size(); done += random.size()) {
      process_.fill_random(random);
      std::copy_n(random.begin(), std::min(random.size(), bytes.size() - done), &bytes[done]);
    }
    wipe(random.data(), random.size());
  }
  u64 now_ns() override {
    return static_cast<u64>(static_cast<__uint128_t>(__rdtsc()) * ns_per_tick_32_32_ >> 32);
  }
  void relax(u64 /*turns*/) override {}  // each worker has a core of the guest to itself

 private:
  void end_program(const Text& cause) override { process_.stop(cause); }

  linux_host::ProcessPlatform process_;
  std::span<u8> secrets_;
  u64 ns_per_tick_32_32_;
};

class GuestEnvironment final : public Environment, rnic::Waker {
 public:
  GuestEnvironment(u64 number, const launch::ProgramRnic& rnic)
      : number_(number), block_(*rnic.block), platform_(rnic) {}

  launch::SharedBlock& block() override { return block_; }
  Platform& platform() override { return platform_; }
  fabric::Link& link() override { return driver_; }
  bool is_launched() const override { return true; }

  dilos::PagerSettings pager_settings() override {
    const auto crypto = block_.options.choice<secure::Crypto>("crypto");
    const auto [route, refusal] = secure::choose_route(crypto, secure::gcrypt_engine, is_emulated());
    if (refusal != nullptr)
      posix::fail("the ", name_of(crypto), " engine cannot work in this guest: ", refusal);
    block_.status.crypto_in_use = route.crypto;
    return block_.pager_settings(route, 1, block_.create_forest(platform_, driver_));
  }

  IdleWait idle_wait(adios::Mailbox& mailbox) override {
    return [this, &mailbox, since_ns = u64{0}](u64 turns, bool may_sleep) mutable {
      if (turns % turns_per_look != 0) return;
      const u64 now = platform_.now_ns();
      if (turns == 0 || !may_sleep) since_ns = now;
      if (now - since_ns < spin_before_sleep_ns || !mailbox.close()) return;
      block_.device.server_asleep = 1;
      if (!mailbox.has_work()) raw_syscall(launch::call_await_rnic, number_);
      since_ns = platform_.now_ns();
    };
  }

 private:
  static constexpr u64 spin_before_sleep_ns = 50'000'000;
  static constexpr u64 turns_per_look = 64;

  void wake_engine() override { raw_syscall(launch::call_wake_rnic, number_, launch::rnic_vector); }

  u64 number_;
  launch::SharedBlock& block_;
  GuestPlatform platform_;
  rnic::Driver driver_{block_.device, *this};
};

}  // namespace

std::unique_ptr<Environment> open_guest_environment(const std::optional<launch::Options>& options) {
  static u64 opened = 0;
  launch::ProgramRnic rnic{};
  const i64 result = raw_syscall(launch::call_map_rnic, opened, &rnic);
  if (result == -ENODEV)
    posix::fail("in the unikernel it needs an RNIC of its own, which `farseal figures` gives it");
  if (result != 0) return nullptr;
  if (rnic.block->layout != launch::shared_block_layout)
    posix::fail("this program and the farseal command that started it are different releases");
  if (options) {
    rnic.block->options.put("crypto", options->choice<secure::Crypto>("crypto"));
    rnic.block->options.put("local", options->number("local"));
  }
  return std::make_unique<GuestEnvironment>(opened++, rnic);
}

}  // namespace farseal::bench
