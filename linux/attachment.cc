#include "linux/attachment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <cstdio>
#include <cstdlib>

#include "base/names.h"
#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "crypto/gcrypt/engine.h"
#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

bool is_in_ram(std::string_view backing) {
  struct statfs system {};
  if (backing.empty() || statfs(std::string(backing).c_str(), &system) != 0) return backing.empty();
  return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC || system.f_type == HUGETLBFS_MAGIC;
}

}  // namespace

bool Attachment::takes_offer(const std::optional<launch::Options>& options) {
  return !options && std::getenv(launch::launch_variable) != nullptr;
}

Attachment::Attachment(const std::optional<launch::Options>& options, size_t extra_dma_bytes,
                       SpareCore spare) {
  if (takes_offer(options)) {
    accept_offer(std::getenv(launch::launch_variable));
    unsetenv(launch::launch_variable);
    return;
  }
  launch::Backend& backend = own_backend_.emplace(
      options.value_or(launch::Options(launch::library)),
      launch::linux_dma_bytes(std::thread::hardware_concurrency() + 1) + extra_dma_bytes);
  block_ = &backend.block();
  dma_memory_ = backend.dma_memory();
  doorbell_ = backend.engine().doorbell();
  keeps_far_pages_in_ram_ = backend.cluster() == nullptr && (!options || is_in_ram(options->text("backing")));
  if (!options && spare == SpareCore::yes) return;

  // Only the software RNIC adds delays. Otherwise it saves a small share of a miss at best, which is
  // worth neither a core that is in use nor a hop ahead of a network in software.
  const bool is_delayed = block_->options.delays_transfers();
  fabric::Cluster* cluster = backend.cluster();
  if (cluster != nullptr ? !is_delayed && !cluster->offloads_in_hardware() : spare == SpareCore::no)
    prefer_cpu();
  if (!is_delayed) direct_link_ = choose_direct_link(backend);
}

void Attachment::prefer_cpu() {
  if (crypto() != secure::Crypto::automatic) return;
  const char* fastest = secure::require_cpu_engine().name();
  block_->options.put("crypto", parse_name<secure::Crypto>(secure::crypto_names, fastest).value());
}

fabric::Link* Attachment::choose_direct_link(launch::Backend& backend) {
  fabric::Cluster* cluster = backend.cluster();
  if (cluster != nullptr && cluster->offloads_in_hardware()) return cluster;
  if (secure::Route{crypto()}.may_offload()) return nullptr;
  if (cluster != nullptr) return cluster;
  return &mapped_link_.emplace(dma_memory_, backend.pool());
}

fabric::Link& Attachment::link() {
  if (direct_link_ != nullptr) return *direct_link_;
  return driver_ ? *driver_ : driver_.emplace(block_->device, *this);
}

void Attachment::accept_offer(const char* offer) {
  int block_file = -1;
  int dma_file = -1;
  if (std::sscanf(offer, "%d,%d,%d", &block_file, &dma_file, &doorbell_) != 3) {
    posix::fail(launch::launch_variable, " is for the farseal command to set, and holds '", offer, "'");
  }
  launcher_block_ = posix::Mapping::shared(block_file);
  block_ = reinterpret_cast<launch::SharedBlock*>(launcher_block_.data());
  if (launcher_block_.size() != launch::shared_block_bytes || block_->layout != launch::shared_block_layout) {
    posix::fail("this libfarseal and the farseal command that started the program are different releases");
  }
  launcher_dma_ = posix::Mapping::shared(dma_file);
  dma_memory_ = launcher_dma_.bytes();
  close(block_file);
  close(dma_file);
  posix::checked(fcntl(doorbell_, F_SETFD, FD_CLOEXEC), "take the RNIC's doorbell");
  launcher_doorbell_ = posix::Descriptor(doorbell_);
}

dilos::PagerSettings Attachment::pager_settings(Platform& platform) {
  const auto [route, refusal] = secure::choose_route(crypto(), secure::gcrypt_engine, false);
  if (refusal != nullptr) posix::fail("the ", name_of(crypto()), " engine cannot work here: ", refusal);
  block_->status.crypto_in_use = route.crypto;
  forest_ = block_->create_forest(platform, link());
  return block_->pager_settings(
      route, std::max<size_t>(std::thread::hardware_concurrency(), block_->options.number("workers")),
      forest_);
}

void Attachment::wake_engine() {
  const u64 one = 1;
  const i64 result = posix::raw_syscall(SYS_write, doorbell_, &one, sizeof(one));
  if (result < 0)
    stop_program("ring the RNIC's doorbell (did the program close Farseal's descriptors?)", result);
}

}  // namespace farseal::linux_host
