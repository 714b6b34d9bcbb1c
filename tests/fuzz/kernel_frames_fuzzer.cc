// Whatever frames hold, the kernel reads only the frames, and lets in no packet with a loopback's address.
#include <vector>

#include "tests/fuzz/input.h"
#include "unikernel/net/reassembly.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

void examine(const Packet& packet) {
  require(!packet.source.is_loopback() && !packet.destination.is_loopback());
  require(packet.source.is_v4() == packet.destination.is_v4() && packet.payload.end() == packet.whole.end());
  checksum(packet.whole);
  if (const std::optional<UdpContents> contents = udp_contents_of(packet)) checksum(contents->bytes);
  describe_ip(packet.from());
}

// Each frame follows a byte with its length.
void play(fuzz::Input input) {
  Reassembly reassembly;
  for (u64 now_ns = 0; !input.empty(); now_ns += 1'000'000'000) {
    const std::span taken = input.take(input.next<u8>());
    std::vector<u8> frame(taken.begin(), taken.end());
    is_plain_udp_for(frame, {0x0a00'020f, 4791});
    if (const std::optional<Arp> arp = arp_in(frame)) require(!is_loopback(arp->sender));
    if (const std::optional<Packet> quoted = parse_packet(frame, true)) examine(*quoted);
    // A wrong checksum would hide the rest of IPv4.
    if (frame.size() >= 34 && frame[ethernet_header_bytes] == 0x45) {
      const std::span header = std::span(frame).subspan(ethernet_header_bytes, 20);
      put_number(header, 10, 2, 0);
      put_number(header, 10, 2, checksum(header));
    }
    std::optional<Packet> packet = packet_in(frame);
    if (packet && packet->fragment) packet = reassembly.add(*packet, now_ns);
    if (packet) examine(*packet);
  }
}

}  // namespace
}  // namespace farseal::kernel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::play({data, size});
  return 0;
}
