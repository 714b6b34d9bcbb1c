// The rings of an Intel gigabit card: one each way, with no offloads.
#include <atomic>

#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/intel_port.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

constexpr u32 ring_size = 1024;
constexpr size_t buffer_bytes = 2048;
constexpr u8 done = 1;

// An igb card overwrites the address too.
struct Incoming {
  u64 address;
  std::atomic<u64> outcome;
};

// Where the fields lie in a received frame's outcome.
struct Layout {
  int status_shift;
  int bytes_shift;
  u64 errors;
};
// Its checksum errors are left out, since the card misjudges some packets and the kernel checks them all.
constexpr Layout legacy_layout{32, 0, u64{0x97} << 40};
constexpr Layout advanced_layout{0, 32, u64{1} << 31};

struct Outgoing {
  u64 address;
  u16 bytes;
  u8 unused;
  u8 command;
  std::atomic<u8> status;
  u8 checksum_start;
  u16 vlan;
};
static_assert(sizeof(Incoming) == 16 && sizeof(Outgoing) == 16);

template <typename Descriptor>
struct Ring {
  Descriptor& operator[](u32 count) const { return descriptors[count % ring_size]; }
  u8* buffer(u32 count) const { return buffers + count % ring_size * buffer_bytes; }

  Descriptor* descriptors =
      reinterpret_cast<Descriptor*>(allocate_pages(ring_size * sizeof(Descriptor) / page_bytes));
  u8* buffers = allocate_pages(ring_size * buffer_bytes / page_bytes);
};

class IntelCard final : public Nic {
 public:
  explicit IntelCard(const IntelPort& port)
      : port_(port), layout_(port.is_igb() ? advanced_layout : legacy_layout) {
    for (u32 index = 0; index < ring_size; ++index) {
      offer_buffer(index);
      outgoing_[index].status = done;
    }
    port_.start(physical(incoming_.descriptors), physical(outgoing_.descriptors), ring_size);
    mac = port_.mac();
  }

  bool has_frame() const override { return (next_outcome() >> layout_.status_shift & done) != 0; }
  std::span<const u8> frame() const override {
    constexpr u64 ends_frame = 2;
    const u64 outcome = next_outcome();
    const size_t bytes = outcome >> layout_.bytes_shift & 0xffff;
    const bool whole = (outcome >> layout_.status_shift & ends_frame) != 0 &&
                       (outcome & layout_.errors) == 0 && bytes <= buffer_bytes;
    return {incoming_.buffer(received_), whole ? bytes : 0};
  }
  void release_frame() override {
    offer_buffer(received_);
    received_.store(received_ + 1, std::memory_order_relaxed);
  }

  // One descriptor stays unused, or a full ring would look empty to the card.
  bool can_transmit() override { return (outgoing_[sent_ + 1].status & done) != 0; }
  void transmit(std::span<const u8> bytes) override {
    constexpr u8 end_frame_add_crc_and_report = 0x0b;
    Outgoing& descriptor = outgoing_[sent_];
    copy_bytes(bytes, outgoing_.buffer(sent_));
    descriptor.address = physical(outgoing_.buffer(sent_++));
    descriptor.bytes = bytes.size();
    descriptor.unused = descriptor.checksum_start = descriptor.vlan = 0;
    descriptor.command = end_frame_add_crc_and_report;
    descriptor.status.store(0, std::memory_order_relaxed);
  }

  void flush() override {
    std::atomic_thread_fence(std::memory_order_release);
    if (std::exchange(announced_, sent_) != sent_) port_.set_transmit_tail(sent_ % ring_size);
    if (received_ - returned_ < ring_size / 16) return;
    returned_ = received_;
    port_.set_receive_tail((returned_ - 1) % ring_size);
  }

  void want_interrupt(bool wanted) override { port_.want_interrupt(wanted); }

 private:
  void offer_buffer(u32 count) {
    Incoming& descriptor = incoming_[count];
    descriptor.address = physical(incoming_.buffer(count));
    descriptor.outcome.store(0, std::memory_order_relaxed);
  }
  u64 next_outcome() const {
    return incoming_[received_.load(std::memory_order_relaxed)].outcome.load(std::memory_order_acquire);
  }

  IntelPort port_;
  Layout layout_;
  Ring<Incoming> incoming_;
  Ring<Outgoing> outgoing_;
  std::atomic<u32> received_{0};
  u32 returned_ = 0;
  u32 sent_ = 0;
  u32 announced_ = 0;
};

constinit Late<IntelCard> card;

}  // namespace

Nic& start_intel_card(const IntelPort& port) { return card.construct(port); }

}  // namespace farseal::kernel
