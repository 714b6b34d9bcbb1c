// `echo` answers TCP and UDP on port 7. `call ADDRESS PORT` tells a server its own address, after
// trying a neighbour that does not exist. `flood` opens connections until it is refused, then uses RAM
// otherwise. `answer PORT` echoes one datagram on port 7, after trying every way to that port of the host.
#include <arpa/inet.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <tuple>

namespace {

template <typename Result>
Result checked(Result result) {
  if (result < 0) std::perror("network");
  if (result < 0) std::_Exit(1);
  return result;
}

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

int bound(int type) {
  sockaddr_in address{AF_INET, htons(7), {}, {}};
  const int descriptor = checked(socket(AF_INET, type, 0));
  checked(bind(descriptor, generic(address), sizeof(address)));
  return descriptor;
}

void echo_stream(int client) {
  std::array<char, 20'000> buffer;
  for (ssize_t bytes = 0; (bytes = read(client, buffer.data(), buffer.size())) > 0;)
    checked(write(client, buffer.data(), bytes));
  close(client);
}

[[noreturn]] void echo_datagrams(int port) {
  for (std::array<char, 65'536> buffer;;) {
    sockaddr_in sender{};
    socklen_t length = sizeof(sender);
    const ssize_t bytes = checked(recvfrom(port, buffer.data(), buffer.size(), 0, generic(sender), &length));
    checked(sendto(port, buffer.data(), bytes, 0, generic(sender), length));
  }
}

[[noreturn]] void echo() {
  const int listener = bound(SOCK_STREAM);
  checked(listen(listener, 128));
  std::thread(echo_datagrams, bound(SOCK_DGRAM)).detach();
  std::puts("listening");
  std::fflush(stdout);
  while (true) std::thread(echo_stream, checked(accept(listener, nullptr, nullptr))).detach();
}

// It exits with the bytes barely written, which must not lose them.
void call(const char* host, int port) {
  sockaddr_in address{AF_INET, htons(port), {inet_addr(host)}, {}};
  socklen_t length = sizeof(address);
  sockaddr_in nobody{AF_INET, htons(9), {inet_addr("10.0.2.99")}, {}};
  sendto(socket(AF_INET, SOCK_DGRAM, 0), "?", 1, 0, generic(nobody), length);
  std::ignore = connect(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), generic(nobody), length);
  alarm(20);
  const int server = checked(socket(AF_INET, SOCK_STREAM, 0));
  checked(connect(server, generic(address), length));
  checked(getsockname(server, generic(address), &length));
  const std::string own = inet_ntoa(address.sin_addr) + std::string(200'000, ' ');
  checked(write(server, own.data(), own.size()));
}

void answer(int hosts_port) {
  const int own = bound(SOCK_DGRAM);
  std::puts("listening");
  std::fflush(stdout);
  sockaddr_in client{};
  socklen_t length = sizeof(client);
  char byte = 0;
  checked(recvfrom(own, &byte, 1, 0, generic(client), &length));

  const auto tell = [](const char* way, long result) {
    std::printf("%s: %s\n", way, result < 0 ? std::strerror(errno) : "sent");
  };
  // QEMU leads its router's address to the host's loopback.
  sockaddr_in host{AF_INET, htons(hosts_port), client.sin_addr, {}};
  tell("tcp", connect(socket(AF_INET, SOCK_STREAM, 0), generic(host), length));
  tell("udp", sendto(socket(AF_INET, SOCK_DGRAM, 0), "u", 1, 0, generic(host), length));
  tell("udp from the forwarded port", sendto(own, "f", 1, 0, generic(host), length));
  tell("udp to the client from another port",
       sendto(socket(AF_INET, SOCK_DGRAM, 0), "o", 1, 0, generic(client), length));
  const int connected = socket(AF_INET, SOCK_DGRAM, 0);
  checked(connect(connected, generic(host), length));
  tell("connected udp", write(connected, "c", 1));
  tell("ping", socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP));
  tell("raw", socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
  std::fflush(stdout);
  checked(sendto(own, &byte, 1, 0, generic(client), length));
  pause();
}

void flood() {
  checked(listen(bound(SOCK_STREAM), 4096));
  sockaddr_in address{AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}, {}};
  int opened = 0;
  while (connect(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), generic(address), sizeof(address)) == 0 ||
         errno == EINPROGRESS)
    ++opened;
  std::perror("connect");
  const std::string memory(200 << 20, 'x');  // needs tables
  close_range(3, ~0U, 0);
  usleep(200'000);
  for (int count = 0; count < opened; ++count) std::thread(pause).detach();
  std::printf("%d %c\n", opened, memory[opened]);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 4) call(argv[2], std::atoi(argv[3]));
  if (argc == 3) answer(std::atoi(argv[2]));
  if (argc == 2 && argv[1] == std::string("flood")) flood();
  if (argc == 2 && argv[1] == std::string("echo")) echo();
}
