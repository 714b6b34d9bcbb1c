#include "bench/explicit/environment.h"

#include "bench/explicit/guest_environment.h"
#include "launch/linux_options.h"
#include "linux/attachment.h"
#include "linux/idle_wait.h"
#include "linux/process_platform.h"

namespace farseal::bench {
namespace {

class LinuxEnvironment final : public Environment {
 public:
  LinuxEnvironment(const std::optional<launch::Options>& options, size_t frame_bytes)
      : attachment_(options, frame_bytes) {}

  launch::SharedBlock& block() override { return attachment_.block(); }
  Platform& platform() override { return platform_; }
  fabric::Link& link() override { return attachment_.link(); }
  dilos::PagerSettings pager_settings() override { return attachment_.pager_settings(platform_); }
  IdleWait idle_wait(adios::Mailbox& mailbox) override {
    return [wait = linux_host::IdleWait(block().device, mailbox)](u64 turns, bool may_sleep) mutable {
      wait.idle(turns, may_sleep);
    };
  }
  bool is_launched() const override { return attachment_.launched(); }

 private:
  linux_host::Attachment attachment_;
  linux_host::ProcessPlatform platform_{attachment_.dma_memory(), attachment_.block().status.counters};
};

}  // namespace

std::unique_ptr<Environment> open_environment(const farseal_options* options) {
  const auto parsed = options != nullptr ? std::optional(launch::options_from(*options)) : std::nullopt;
  if (std::unique_ptr<Environment> guest = open_guest_environment(parsed)) return guest;
  return std::make_unique<LinuxEnvironment>(parsed, options != nullptr ? options->local_bytes : 0);
}

}  // namespace farseal::bench
