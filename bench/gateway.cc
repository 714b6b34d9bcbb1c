// Times RoCEv2-shaped packets over links that `farseal bench gateway` has made.
// Usage: bench-gateway NAME:KIND:SENDING_INTERFACE:RECEIVING_INTERFACE...
//
// A veth delivers inside the sender's system call, so one core does all the work, one packet at a time.
#include <arpa/inet.h>
#include <gcrypt.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <random>
#include <span>
#include <sstream>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "bench/measure.h"
#include "extensions/gateway/formats.h"

namespace farseal::bench {
namespace {

using posix::checked;
using Frame = std::vector<uint8_t>;

constexpr size_t payload_sizes[] = {64, 128, 256, 512, 1024, 2048, 4096};
constexpr int batch_packets = 8;  // for each system call; any socket's buffer holds as many
constexpr size_t batches_in_sample = 12;
constexpr size_t repeats = 61;
constexpr size_t udp_offset = ETH_HLEN + sizeof(iphdr);
constexpr size_t payload_offset = udp_offset + sizeof(udphdr);

Frame make_frame(size_t payload_bytes) {
  Frame frame(payload_offset + payload_bytes);
  std::generate(frame.begin(), frame.end(), std::mt19937(1));
  const ethhdr ethernet{{2, 0, 0, 0, 0, 2}, {2, 0, 0, 0, 0, 1}, htons(ETH_P_IP)};
  iphdr ip{};
  ip.version = 4;
  ip.ihl = sizeof ip / 4;
  ip.tot_len = htons(frame.size() - ETH_HLEN);
  ip.ttl = 64;
  ip.protocol = IPPROTO_UDP;
  ip.saddr = inet_addr("10.1.0.2");
  ip.daddr = inet_addr("10.2.0.2");
  uint32_t sum = 0;
  for (const uint16_t word : std::bit_cast<std::array<uint16_t, sizeof ip / 2>>(ip)) sum += word;
  ip.check = ~(sum % 0xffff);
  const std::array<uint16_t, 4> udp{htons(49152), htons(4791), htons(frame.size() - udp_offset), 0};
  std::memcpy(frame.data(), &ethernet, sizeof ethernet);
  std::memcpy(&frame[ETH_HLEN], &ip, sizeof ip);
  std::memcpy(&frame[udp_offset], udp.data(), sizeof udp);
  return frame;
}

posix::Descriptor open_interface(const std::string& name, uint16_t receives) {
  posix::Descriptor opened(checked(socket(AF_PACKET, SOCK_RAW, 0), "open a packet socket"));
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(receives);
  address.sll_ifindex = static_cast<int>(if_nametoindex(name.c_str()));
  checked(bind(opened.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "bind to ",
          name.c_str());
  const timeval patience{.tv_sec = 5, .tv_usec = 0};
  checked(setsockopt(opened.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), "set a time limit");
  return opened;
}

struct Batch {
  explicit Batch(const Frame& frame) {
    for (size_t i = 0; i < batch_packets; ++i) {
      frames[i] = frame;
      buffers[i] = {frames[i].data(), frame.size()};
      messages[i].msg_hdr.msg_iov = &buffers[i];
      messages[i].msg_hdr.msg_iovlen = 1;
    }
  }

  std::array<Frame, batch_packets> frames;
  std::array<iovec, batch_packets> buffers{};
  std::array<mmsghdr, batch_packets> messages{};
};

class LibraryCipher {
 public:
  explicit LibraryCipher(int mode) : mode_(mode) {
    const std::array<uint8_t, block_bytes> key{1};
    gcry_check_version(nullptr);
    if (gcry_cipher_open(&handle_, GCRY_CIPHER_SM4, mode, 0) != 0 ||
        gcry_cipher_setkey(handle_, key.data(), key.size()) != 0)
      posix::fail("this libgcrypt has no SM4");
  }
  LibraryCipher(const LibraryCipher&) = delete;
  ~LibraryCipher() { gcry_cipher_close(handle_); }

  void encrypt(std::span<const uint8_t> text, uint8_t* result) {
    const std::array<uint64_t, 2> counter_block{++packets_, 0};
    const bool is_gcm = mode_ == GCRY_CIPHER_MODE_GCM;
    if (is_gcm) {
      constexpr size_t nonce_bytes = 12;
      const std::array<uint8_t, 64> headers{};  // as many as the gateway's tag covers over IPv4
      gcry_cipher_setiv(handle_, counter_block.data(), nonce_bytes);
      gcry_cipher_authenticate(handle_, headers.data(), headers.size());
    } else {
      gcry_cipher_setctr(handle_, counter_block.data(), sizeof counter_block);
    }
    std::array<uint8_t, block_bytes> tag{};
    if (gcry_cipher_encrypt(handle_, result, text.size(), text.data(), text.size()) != 0 ||
        (is_gcm && gcry_cipher_gettag(handle_, tag.data(), tag.size()) != 0))
      posix::fail("libgcrypt could not encrypt");
  }

 private:
  int mode_;
  gcry_cipher_hd_t handle_ = nullptr;
  uint64_t packets_ = 0;
};

// The kinds: `intact` arrives as it was sent; `ctr` and `gcm` have met one gateway in that mode; `gcrypt_ctr`
// and `gcrypt_gcm` are encrypted here.
class Path {
 public:
  explicit Path(const std::string& description) {
    std::istringstream fields(description);
    std::string from, to;
    for (std::string* field : {&name_, &kind_, &from, &to}) std::getline(fields, *field, ':');
    sender_ = open_interface(from, 0);
    receiver_ = open_interface(to, ETH_P_IP);
    if (kind_ == "gcrypt_ctr") cipher_ = std::make_unique<LibraryCipher>(GCRY_CIPHER_MODE_CTR);
    if (kind_ == "gcrypt_gcm") cipher_ = std::make_unique<LibraryCipher>(GCRY_CIPHER_MODE_GCM);
    if (kind_ == "ctr") added_bytes_ = ctr_added_bytes;
    if (kind_ == "gcm") added_bytes_ = gcm_added_bytes;
  }

  const std::string& name() const { return name_; }

  double nanoseconds_for_packet(const Frame& frame) {
    const size_t expected = frame.size() + added_bytes_;
    Batch sent(frame), received(Frame(expected + 1));
    const auto carry = [&](size_t) {
      if (cipher_) {
        for (Frame& each : sent.frames)
          cipher_->encrypt(std::span(frame).subspan(udp_offset), &each[udp_offset]);
      }
      if (sendmmsg(sender_.get(), sent.messages.data(), batch_packets, 0) != batch_packets ||
          recvmmsg(receiver_.get(), received.messages.data(), batch_packets, 0, nullptr) != batch_packets)
        posix::fail(name_.c_str(), " lost a packet");
    };
    carry(0);  // the other cases have had the caches
    const double each = nanoseconds_each(batches_in_sample, carry) / batch_packets;
    for (size_t i = 0; i < batch_packets; ++i) {
      const bool is_readable = std::equal(frame.begin() + payload_offset, frame.end(),
                                          &received.frames[i][expected - (frame.size() - payload_offset)]);
      if (received.messages[i].msg_len != expected || is_readable != (kind_ == "intact"))
        posix::fail(name_.c_str(), " delivered the wrong bytes");
    }
    return each;
  }

 private:
  std::string name_;
  std::string kind_;
  size_t added_bytes_ = 0;
  posix::Descriptor sender_;
  posix::Descriptor receiver_;
  std::unique_ptr<LibraryCipher> cipher_;
};

void run(std::span<char*> descriptions) {
  posix::pin_thread(pthread_self(), sched_getcpu());
  std::vector<Path> paths(descriptions.begin(), descriptions.end());
  std::vector<Case> cases;
  for (const size_t size : payload_sizes) {
    for (Path& path : paths) {
      cases.push_back({path.name() + "." + std::to_string(size), "ns",
                       [&path, frame = make_frame(size)] { return path.nanoseconds_for_packet(frame); }});
    }
  }
  print_json(measure(cases, repeats));
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  return farseal::bench::report_failure([&] { farseal::bench::run({argv + 1, argv + argc}); });
}
