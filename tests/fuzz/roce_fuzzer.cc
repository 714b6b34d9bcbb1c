// The network sends the kernel's RoCE anything at any time, with a good ICRC or not. Each transfer's memory
// is freed as soon as the rules allow, so the sanitizer sees any later touch.
#include <deque>
#include <vector>

#include "fabric/roce/device.h"
#include "fabric/roce/icrc.h"
#include "tests/fuzz/input.h"

namespace farseal::fuzz {
namespace {

using namespace roce;

constexpr Station ours{{2, 0, 0, 0, 0, 2}, 2};
constexpr Station theirs{{2, 0, 0, 0, 0, 1}, 1};
constexpr u32 first_sequence = number_mask - 20;

class Rig final : Port {
 public:
  void step(Input& input) {
    switch (input.next<u8>() % 9) {
      case 0:
        return start(input.next<u8>(), input.next<u16>());
      case 1:
        return respond(input);
      case 2:
        return manage(input);
      case 3:
        return receive_raw(input, false);
      case 4:
        return receive_raw(input, true);
      case 5:
        now_ns_ += u64{1} << input.next<u8>() % 34;
        device_.advance(now_ns_);
        return;
      case 6:
        room_ = input.next<u8>();
        return;
      case 7:
        return take_finished();
      default:
        connection_.emplace(device_, Call{theirs.address});
        ++number_;
        buffers_.clear();
    }
  }

 private:
  Station own() const override { return ours; }
  size_t largest_frame() const override { return 400; }
  std::optional<Mac> next_hop(u32 /*address*/) override { return theirs.mac; }
  bool can_transmit() override { return room_ > 0; }
  void transmit(std::span<const u8> frame) override {
    require(room_-- > 0 && frame.size() <= largest_frame() && parse(frame));
  }

  void start(u8 choice, u16 length) {
    if (connection_->requester() == nullptr) return;
    std::vector<u8>& buffer = buffers_.emplace_back(length % (Requester::longest_work + 2));
    connection_->requester()->start({reinterpret_cast<u64>(&buffer), choice % 2 == 0, buffer.data(),
                                     static_cast<u32>(buffer.size()), choice * u64{100}});
    connection_->flush(now_ns_);
  }

  void take_finished() {
    if (connection_->fault() != nullptr) buffers_.clear();
    if (connection_->requester() == nullptr) return;
    while (const std::optional<u64> id = connection_->requester()->take_finished()) {
      require(!buffers_.empty() && *id == reinterpret_cast<u64>(&buffers_.front()));
      buffers_.pop_front();
    }
  }

  void receive(const Envelope& envelope, std::span<const u8> header, std::span<const u8> payload) {
    std::vector<u8> room(frame_overhead + payload.size() + 3);
    const std::span<const u8> frame = build(room.data(), theirs, ours, 0, envelope, header, payload);
    device_.receive(std::vector(frame.begin(), frame.end()), now_ns_);
  }

  void respond(Input& input) {
    const Envelope envelope{input.next<Opcode>(), number_, first_sequence + input.next<u8>()};
    const Acknowledgement verdict{input.next<u8>()};
    receive(envelope, bytes_of(verdict).first(envelope.opcode == Opcode::read_response_middle ? 0 : 4),
            std::vector<u8>(input.next<u16>() % 512));
  }

  void manage(Input& input) {
    cm::Message message{
        .attribute = input.next<u8>(), .sender = input.next<u8>(), .receiver = number_ - input.next<u8>()};
    copy_bytes(input.take(input.next<u8>() % message.body.size()), message.body.data());
    receive({Opcode::datagram, cm::queue_pair}, bytes_of(cm::Origin()), bytes_of(message));
  }

  void receive_raw(Input& input, bool with_good_icrc) {
    const std::span<const u8> bytes = input.take(input.next<u16>() % 512);
    std::vector<u8> frame(bytes.begin(), bytes.end());
    if (with_good_icrc && frame.size() >= 54) {
      const u32 crc = icrc(std::span(frame).subspan(14));
      for (const int shift : {0, 8, 16, 24}) frame.push_back(crc >> shift);
      frame.shrink_to_fit();
    }
    device_.receive(frame, now_ns_);
  }

  u64 now_ns_ = 1;
  u32 room_ = 1000;
  u32 number_ = 2;
  Device device_{*this, number_ - 1};
  std::deque<std::vector<u8>> buffers_;
  std::optional<Connection> connection_{std::in_place, device_, Call{theirs.address}};
};

}  // namespace
}  // namespace farseal::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::fuzz::Rig rig;
  for (farseal::fuzz::Input input(data, size); !input.empty();) rig.step(input);
  return 0;
}
