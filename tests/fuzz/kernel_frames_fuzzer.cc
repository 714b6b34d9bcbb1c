// Whatever frames hold, the kernel reads only the frames, lets in no packet with a loopback's address, keeps
// its own addresses, and sends only sound frames. All between the card and the sockets is real, but for TCP.
#include <vector>

#include "tests/fuzz/input.h"
#include "unikernel/net/card.h"
#include "unikernel/net/connection.h"
#include "unikernel/net/discovery.h"
#include "unikernel/net/inbound.h"
#include "unikernel/net/neighbours.h"
#include "unikernel/net/udp_port.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

constexpr Mac our_mac{2, 0, 0, 0, 0, 1};
constexpr Addressing our_v4{0x0a00'020f, 24, 0x0a00'0202, 0};
constexpr IpAddress our_link_local{u64{0xfe80} << 48, 0xff'fe00'0001};

u64 clock_ns;

void examine(const Packet& packet) {
  require(!packet.source.is_loopback() && !packet.destination.is_loopback());
  require(packet.source.is_v4() == packet.destination.is_v4() && packet.payload.end() == packet.whole.end());
  checksum(packet.whole);
  describe_ip(packet.from());
}

bool is_icmp(const Packet& packet) {
  return !packet.fragment && (packet.protocol == Protocol::icmp || packet.protocol == Protocol::icmp_v6);
}

u16 checksum_of(const Packet& packet) {
  return packet.protocol == Protocol::icmp ? checksum(packet.payload)
                                           : checksum(packet.payload, packet, packet.payload.size());
}

// A wrong checksum would hide the rest of the parsers.
void mend_checksums(std::span<u8> frame) {
  const size_t v4_header_bytes = size_t{4} * (number_at(frame, ethernet_header_bytes, 1) - 0x40);
  if (v4_header_bytes >= 20 && v4_header_bytes <= 60 &&
      ethernet_header_bytes + v4_header_bytes <= frame.size()) {
    const std::span header = frame.subspan(ethernet_header_bytes, v4_header_bytes);
    put_number(header, 10, 2, 0);
    put_number(header, 10, 2, checksum(header));
  }
  const std::optional<Packet> packet = packet_in(frame);
  if (!packet || packet->fragment) return;
  const size_t field = is_icmp(*packet) ? 2 : 6;
  if (packet->payload.size() < field + 2) return;
  const size_t place = packet->payload.data() - frame.data() + field;
  put_number(frame, place, 2, 0);
  put_number(frame, place, 2, checksum_of(*packet));
}

// Answers datagrams on port 80 of both versions.
class Echo {
 public:
  explicit Echo(Protocol protocol) {
    require(claim_.take({protocol, {{}, 80}}));
    port_.open(claim_);
    port_.capacity_bytes = mib;
    port_.hears_all_errors = true;
  }
  ~Echo() {
    port_.close();
    claim_.release();
  }

  void serve() {
    for (; const UdpPort::Datagram* datagram = port_.peek(); port_.pop()) {
      const IpAddress& sender = datagram->header.source;
      require(!sender.is_loopback() && !datagram->header.destination.is_loopback());
      if (!is_own(sender)) port_.send({{}, sender}, datagram->senders_port, datagram->bytes.bytes());
    }
  }

 private:
  PortClaim claim_;
  UdpPort port_;
};

void start() {
  start_inbound();
  set_own_address(our_v4);
  start_discovery(true);
}

// Each frame follows two bytes with its length. Neighbours and fragments outlast an input.
void play(fuzz::Input input) {
  std::array echoes{Echo(Protocol::udp), Echo(Protocol::udp_lite)};
  for (; !input.empty(); clock_ns += ns_per_second / 2) {
    const std::span taken = input.take(input.next<u16>() % (largest_frame + 1));
    std::vector<u8> frame(taken.begin(), taken.end());
    is_plain_udp_for(frame, {our_v4.address, roce_port});
    if (const std::optional<Packet> quoted = parse_packet(frame, true)) examine(*quoted);
    mend_checksums(frame);
    if (const std::optional<Packet> packet = packet_in(frame)) {
      examine(*packet);
      receive_packet(*packet, clock_ns);
    } else if (const std::optional<Arp> arp = arp_in(frame)) {
      require(!is_loopback(arp->sender));
      receive_arp(*arp);
    }
    for (Echo& echo : echoes) echo.serve();
    // A time that has passed would keep a core busy.
    require(keep_discovering(clock_ns) > clock_ns && keep_neighbours(clock_ns) > clock_ns);
  }
  expire_addresses(never - 1);
  require(own_addresses().size() == 4 && is_own(our_v4.address) && is_own(our_link_local));
}

}  // namespace

// What the rest of the kernel would supply.

u64 monotonic_ns() { return clock_ns; }
u64 random_word() { return 1; }
const Mac& own_mac() { return our_mac; }
void flush_frames() {}
void pump_network_by(u64 /*deadline_ns*/) {}
void refresh_later(Observer* /*observer*/) {}

void queue_frame(std::span<const u8> frame) {
  require(frame.size() <= largest_frame &&
          std::ranges::equal(frame.subspan(sizeof(Mac), sizeof(Mac)), our_mac));
  const std::optional<Packet> packet = packet_in(frame);
  if (!packet) return require(arp_in(frame).has_value());
  require(packet->source.is_unicast() && !packet->destination.is_any());
  require(!is_icmp(*packet) || checksum_of(*packet) == 0);
}

void Connection::receive(const Packet& segment, u64 /*now*/) {
  examine(segment);
  require(!segment.fragment && is_own(segment.destination) && !is_own(segment.source));
}

void Connection::hear_unreachable(const Packet& segment, int /*error*/) { examine(segment); }

void Connection::lose_address(const IpAddress& address) {
  require(!address.is_v4() && !address.is_loopback() && address != our_link_local);
}

}  // namespace farseal::kernel

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {  // NOLINT: libFuzzer's name
  farseal::kernel::start();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::play({data, size});
  return 0;
}
