// The two bare ends of `farseal bench load`, on a UDP socket that is their standard input.
//   bench-load-bare echo                    sends every datagram back, until it is killed
//   bench-load-bare floor WINDOW DURATION   keeps WINDOW datagrams in flight, and prints the replies a second
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "base/posix/clock.h"

namespace {

using namespace farseal;

constexpr int batch_size = 32;
constexpr size_t datagram_bytes = 32;

struct Batch {
  std::array<std::array<u8, datagram_bytes>, batch_size> data{};
  std::array<sockaddr_in, batch_size> peers{};
  std::array<iovec, batch_size> vectors{};
  std::array<mmsghdr, batch_size> messages{};

  explicit Batch(bool addressed) {
    for (int index = 0; index < batch_size; ++index) {
      vectors[index] = {data[index].data(), datagram_bytes};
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
};

// It spins, so that no client pays for waking it.
[[noreturn]] void echo() {
  Batch batch(true);
  for (;;) batch.send(batch.receive());
}

double floor_rate(int window, u64 duration_ns) {
  Batch batch(false);
  u64 replies = 0;
  int in_flight = 0;
  const u64 end_ns = posix::monotonic_ns() + duration_ns;
  while (posix::monotonic_ns() < end_ns) {
    in_flight += batch.send(std::min(batch_size, window - in_flight));
    const int received = batch.receive();
    in_flight -= received;
    replies += received;
  }
  return static_cast<double>(replies) * 1e9 / static_cast<double>(duration_ns);
}

}  // namespace

int main(int count, char** words) {
  const std::string_view mode = count > 1 ? words[1] : "";
  if (mode == "echo" && count == 2) echo();
  if (mode != "floor" || count != 4) {
    std::fputs("farseal: run this as `farseal bench load`\n", stderr);
    return 2;
  }
  std::printf("%.0f\n", floor_rate(std::stoi(words[2]), std::stoull(words[3])));
}
