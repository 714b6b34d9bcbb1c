// How a Linux compute node reaches its RNIC: the one in the `farseal` command that started it, or its own.
#pragma once

#include <optional>

#include "fabric/rnic/driver.h"
#include "fabric/rnic/mapped_link.h"
#include "launch/backend.h"

namespace farseal::linux_host {

// Whether the software RNIC can count on a core. It cannot where another thread serves the faults.
enum class SpareCore : bool { no, yes };

class Attachment final : public rnic::Waker {
 public:
  // With no `options` it takes the launcher's offer, if there is one that no other pager has taken. Throws.
  explicit Attachment(const std::optional<launch::Options>& options, size_t extra_dma_bytes = 0,
                      SpareCore spare = SpareCore::yes);
  static bool takes_offer(const std::optional<launch::Options>& options);

  bool launched() const { return !own_backend_.has_value(); }
  launch::SharedBlock& block() const { return *block_; }
  std::span<u8> dma_memory() const { return dma_memory_; }

  // The software RNIC, unless this process reaches the memory itself and has nothing for it to do.
  fabric::Link& link();
  bool is_direct() const { return direct_link_ != nullptr; }
  // Whether the memory node is the embedded one, and has no --backing on a disk.
  bool keeps_far_pages_in_ram() const { return keeps_far_pages_in_ram_; }
  // Throws if the engine that was asked for cannot work here. Call it once, since it creates the forest if
  // there is to be one.
  dilos::PagerSettings pager_settings(Platform& platform);
  freshness::Forest* forest() const { return forest_; }
  // Null unless this process reaches nodes on the network itself.
  fabric::Cluster* cluster() { return own_backend_ ? own_backend_->cluster() : nullptr; }

  void wake_engine() override;

 private:
  void accept_offer(const char* offer);
  secure::Crypto crypto() const { return block_->options.choice<secure::Crypto>("crypto"); }
  void prefer_cpu();
  fabric::Link* choose_direct_link(launch::Backend& backend);

  std::optional<launch::Backend> own_backend_;
  posix::Mapping launcher_block_;
  posix::Mapping launcher_dma_;
  posix::Descriptor launcher_doorbell_;

  launch::SharedBlock* block_ = nullptr;
  std::span<u8> dma_memory_;
  int doorbell_ = -1;
  bool keeps_far_pages_in_ram_ = false;
  freshness::Forest* forest_ = nullptr;
  fabric::Link* direct_link_ = nullptr;
  std::optional<fabric::MappedLink> mapped_link_;
  std::optional<rnic::Driver> driver_;
};

}  // namespace farseal::linux_host
