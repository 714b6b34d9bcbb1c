// The network device of virtio 1.0, over PCI, with no offloads.
#include <atomic>

#include "unikernel/machine/trap_frame.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/nic.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

constexpr std::array<u32, 2> identities{0x1041'1af4, 0x1000'1af4};
constexpr u16 ring_size = 256;
constexpr size_t buffer_bytes = 2048;
constexpr size_t header_bytes = 12;  // before each frame; all zeros with no offloads

struct CommonRegisters {
  u32 device_feature_select, device_features, driver_feature_select, driver_features;
  u16 configuration_vector, queue_count;
  u8 status, generation;
  u16 queue_select, queue_size, queue_vector, queue_enable, queue_notify_offset;
  u32 queue_addresses[3][2];
};

struct Rings {
  struct Descriptor {
    u64 address;
    u32 bytes;
    u16 flags, next;
  };
  struct Used {
    u32 descriptor, bytes;
  };

  std::array<Descriptor, ring_size> descriptors;
  alignas(cache_line_bytes) std::atomic<u16> no_interrupt;
  std::atomic<u16> offered;
  std::array<u16, ring_size + 1> offers;
  alignas(cache_line_bytes) std::atomic<u16> no_doorbell;
  std::atomic<u16> used;
  std::array<Used, ring_size + 1> uses;
};

enum class Window : u8 { common = 1, doorbells = 2, device = 4 };

u32 find_window(const PciDevice& device, Window window) {
  constexpr u8 vendors_own = 9;
  for (u32 at = device.find_capability(vendors_own); at != 0; at = device.find_capability(vendors_own, at)) {
    if (device.read(at) >> 24 == static_cast<u32>(window)) return at;
  }
  stop(Text("the virtio-net card has only the legacy interface; the kernel needs virtio 1.0"));
}

u8* map_window(const PciDevice& device, Window window) {
  const u32 at = find_window(device, window);
  const u64 offset = device.read(at + 8);
  return device.map(device.read(at + 4) & 0xff, offset + device.read(at + 12)) + offset;
}

// Each descriptor has one buffer for good.
class Queue {
 public:
  void open(const PciDevice& device, volatile CommonRegisters& common, u16 number, u16 vector) {
    number_ = number;
    rings = reinterpret_cast<Rings*>(allocate_pages(sizeof(Rings) / page_bytes + 1));
    buffers_ = allocate_pages(ring_size * buffer_bytes / page_bytes);
    rings->no_interrupt = 1;
    common.queue_select = number;
    if (common.queue_size < ring_size)
      stop(Text("the virtio-net card's queues are shorter than ", ring_size));
    common.queue_size = ring_size;
    common.queue_vector = vector;
    const std::array parts{physical(rings), physical(&rings->no_interrupt), physical(&rings->no_doorbell)};
    for (size_t part = 0; part < parts.size(); ++part) {
      common.queue_addresses[part][0] = static_cast<u32>(parts[part]);
      common.queue_addresses[part][1] = parts[part] >> 32;
    }
    const u32 spacing = device.read(find_window(device, Window::doorbells) + 16);
    doorbell_ =
        reinterpret_cast<u16*>(map_window(device, Window::doorbells) + common.queue_notify_offset * spacing);
    common.queue_enable = 1;
  }

  u8* buffer(u32 descriptor) const { return buffers_ + descriptor % ring_size * buffer_bytes; }
  bool has_used() const {
    return rings->used.load(std::memory_order_acquire) != taken_.load(std::memory_order_relaxed);
  }
  Rings::Used oldest_used() const { return rings->uses[taken_ % ring_size]; }
  u16 take_used() {
    const u16 descriptor = oldest_used().descriptor % ring_size;
    taken_.store(taken_ + 1, std::memory_order_relaxed);
    return descriptor;
  }

  void offer(u16 descriptor, u32 bytes, bool for_device_to_write) {
    rings->descriptors[descriptor] = {physical(buffer(descriptor)), bytes,
                                      static_cast<u16>(for_device_to_write ? 2 : 0), 0};
    rings->offers[offered_++ % ring_size] = descriptor;
  }

  // An emulated guest's fence may not reach the device, so a doorbell that it declines is rung later on.
  void flush() {
    if (announced_ == offered_) return;
    rings->offered = offered_;
    if (rings->no_doorbell != 0) return;
    announced_ = offered_;
    *doorbell_ = number_;
  }

  Rings* rings = nullptr;

 private:
  u8* buffers_ = nullptr;
  volatile u16* doorbell_ = nullptr;
  u16 number_ = 0;
  u16 offered_ = 0;
  u16 announced_ = 0;
  std::atomic<u16> taken_{0};
};

class VirtioNet final : public Nic {
 public:
  explicit VirtioNet(const PciDevice& device) {
    enum Status : u8 { found = 3, driver_ready = 4, features_agreed = 8 };
    constexpr std::array<u32, 2> wanted_features{1 << 5, 3};  // its own address; virtio 1.0, behind any IOMMU
    constexpr u16 no_vector = 0xffff;

    device.enable();
    auto& common = *reinterpret_cast<volatile CommonRegisters*>(map_window(device, Window::common));
    common.status = 0;
    while (common.status != 0) continue;
    common.status = found;
    for (u32 word = 0; word < wanted_features.size(); ++word) {
      common.device_feature_select = word;
      common.driver_feature_select = word;
      common.driver_features = common.device_features & wanted_features[word];
    }
    common.status = found | features_agreed;
    if ((common.status & features_agreed) == 0)
      stop(Text("the virtio-net card refuses the kernel's features"));

    const volatile u8* own_address = map_window(device, Window::device);
    for (u8& byte : mac) byte = *own_address++;
    incoming_.open(device, common, 0, device.use_msix(nic_vector) ? 0 : no_vector);
    outgoing_.open(device, common, 1, no_vector);
    common.status = found | features_agreed | driver_ready;
    for (u16 descriptor = 0; descriptor < ring_size; ++descriptor) {
      incoming_.offer(descriptor, buffer_bytes, true);
      spare_[spare_count_++] = descriptor;
    }
    incoming_.flush();
  }

  bool has_frame() const override { return incoming_.has_used(); }
  std::span<const u8> frame() const override {
    const Rings::Used used = incoming_.oldest_used();
    const size_t bytes = used.bytes - header_bytes;
    return {incoming_.buffer(used.descriptor) + header_bytes, bytes <= largest_frame ? bytes : 0};
  }
  void release_frame() override { incoming_.offer(incoming_.take_used(), buffer_bytes, true); }

  bool can_transmit() override {
    while (outgoing_.has_used() && spare_count_ < ring_size) spare_[spare_count_++] = outgoing_.take_used();
    return spare_count_ > 0;
  }
  void transmit(std::span<const u8> bytes) override {
    const u16 descriptor = spare_[--spare_count_];
    copy_bytes(bytes, outgoing_.buffer(descriptor) + header_bytes);
    outgoing_.offer(descriptor, header_bytes + bytes.size(), false);
  }

  void flush() override {
    outgoing_.flush();
    incoming_.flush();
  }
  void want_interrupt(bool wanted) override { incoming_.rings->no_interrupt = wanted ? 0 : 1; }

 private:
  Queue incoming_;
  Queue outgoing_;
  std::array<u16, ring_size> spare_{};
  size_t spare_count_ = 0;
};

constinit Late<VirtioNet> card;

}  // namespace

Nic* find_virtio_net(u32 buses) {
  const std::optional<PciDevice> device = PciDevice::find(identities, buses);
  return device ? &card.construct(*device) : nullptr;
}

}  // namespace farseal::kernel
