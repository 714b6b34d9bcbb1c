// The two bare ends of `farseal bench load`, on a UDP socket that is their standard input.
//   bench-load-bare echo MEANS                    sends every datagram back, until it is killed
//   bench-load-bare floor MEANS WINDOW DURATION   keeps WINDOW datagrams in flight; prints the replies a
//   second
// MEANS is `offload` for UDP segmentation and coalescing, or `plain` for sendmmsg and recvmmsg alone.
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "base/posix/clock.h"

namespace {

using namespace farseal;

constexpr int batch_size = 64;
constexpr int datagram_bytes = 32;
constexpr int most_segments = 64;

struct Batch {
  std::array<std::array<u8, size_t{2} * most_segments * datagram_bytes>, batch_size> data{};
  std::array<sockaddr_in, batch_size> peers{};
  std::array<iovec, batch_size> vectors{};
  std::array<mmsghdr, batch_size> messages{};

  explicit Batch(bool addressed) {
    for (int index = 0; index < batch_size; ++index) {
      vectors[index] = {data[index].data(), data[index].size()};
      msghdr& message = messages[index].msg_hdr;
      message.msg_iov = &vectors[index];
      message.msg_iovlen = 1;
      message.msg_name = addressed ? &peers[index] : nullptr;
      message.msg_namelen = addressed ? sizeof(sockaddr_in) : 0;
    }
  }

  int receive() {
    return std::max(recvmmsg(STDIN_FILENO, messages.data(), batch_size, MSG_DONTWAIT, nullptr), 0);
  }
  int send(int count) {
    return count > 0 ? std::max(sendmmsg(STDIN_FILENO, messages.data(), count, 0), 0) : 0;
  }
  int datagrams_in_first(int count) const {
    u32 bytes = 0;
    for (int index = 0; index < count; ++index) bytes += messages[index].msg_len;
    return static_cast<int>(bytes / datagram_bytes);
  }
};

// Every datagram has one length, so the socket can be told it once, and no message needs a control message.
bool turn_on_offloads() {
  const int on = 1;
  return setsockopt(STDIN_FILENO, SOL_UDP, UDP_SEGMENT, &datagram_bytes, sizeof(datagram_bytes)) == 0 &&
         setsockopt(STDIN_FILENO, SOL_UDP, UDP_GRO, &on, sizeof(on)) == 0;
}

// It spins, so that no client pays for waking it.
[[noreturn]] void echo() {
  static Batch batch(true);
  for (;;) {
    const int count = batch.receive();
    for (int index = 0; index < count; ++index) batch.vectors[index].iov_len = batch.messages[index].msg_len;
    batch.send(count);
    for (int index = 0; index < count; ++index) batch.vectors[index].iov_len = batch.data[index].size();
  }
}

double floor_rate(int segments, int window, u64 duration_ns) {
  static Batch requests(false);
  static Batch replies(false);
  u64 answered = 0;
  int in_flight = 0;
  const u64 end_ns = posix::monotonic_ns() + duration_ns;
  while (posix::monotonic_ns() < end_ns) {
    int messages = 0;
    for (int room = std::min(window - in_flight, batch_size); room > 0; room -= segments) {
      requests.vectors[messages++].iov_len = static_cast<size_t>(std::min(room, segments)) * datagram_bytes;
    }
    in_flight += requests.datagrams_in_first(requests.send(messages));
    const int received = replies.datagrams_in_first(replies.receive());
    in_flight -= received;
    answered += received;
  }
  return static_cast<double>(answered) * 1e9 / static_cast<double>(duration_ns);
}

}  // namespace

int main(int count, char** words) {
  const std::string_view mode = count > 1 ? words[1] : "";
  if (!(mode == "echo" && count == 3) && !(mode == "floor" && count == 5)) {
    std::fputs("farseal: run this as `farseal bench load`\n", stderr);
    return 2;
  }
  const bool offloads = std::string_view(words[2]) == "offload";
  if (offloads && !turn_on_offloads()) {
    std::perror("farseal: cannot turn on UDP segmentation and coalescing, which need Linux 5.0");
    return 1;
  }
  if (mode == "echo") echo();
  std::printf("%.0f\n", floor_rate(offloads ? most_segments : 1, std::stoi(words[3]), std::stoull(words[4])));
}
