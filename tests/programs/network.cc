// `echo` answers TCP and UDP on port 7, over both versions of IP. `call ADDRESS PORT` tells a server its own
// address, after trying a neighbour that does not exist. `flood` opens connections until it is refused, then
// uses RAM otherwise. `answer PORT` echoes one datagram on port 7, after trying every way to that port of the
// host.
// `squeeze` accepts one client on port 7, uses up the kernel's RAM, and then echoes.
// `stall` fills many Unix sockets that nobody reads.
// `tell ADDRESS PORT` sends one datagram, and exits.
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

sockaddr* generic(sockaddr_in6& address) { return reinterpret_cast<sockaddr*>(&address); }

int bound_for_both_versions(int type, int protocol = 0) {
  sockaddr_in6 address{AF_INET6, htons(7), 0, {}, 0};
  const int descriptor = checked(socket(AF_INET6, type, protocol));
  checked(bind(descriptor, generic(address), sizeof(address)));
  return descriptor;
}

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
    sockaddr_in6 sender{};
    socklen_t length = sizeof(sender);
    const ssize_t bytes = checked(recvfrom(port, buffer.data(), buffer.size(), 0, generic(sender), &length));
    if (std::string_view(buffer.data(), bytes).starts_with("print"))
      dprintf(STDOUT_FILENO, "%.*s\n", static_cast<int>(bytes), buffer.data());
    checked(sendto(port, buffer.data(), bytes, 0, generic(sender), length));
  }
}

[[noreturn]] void echo() {
  const int listener = bound_for_both_versions(SOCK_STREAM);
  checked(listen(listener, 128));
  for (const int protocol : {IPPROTO_UDP, IPPROTO_UDPLITE})
    std::thread(echo_datagrams, bound_for_both_versions(SOCK_DGRAM, protocol)).detach();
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

void tell_and_exit(const std::string& host, int port) {
  sockaddr_in6 address{AF_INET6, htons(port), 0, {}, 0};
  inet_pton(AF_INET6, (host.find(':') != std::string::npos ? host : "::ffff:" + host).c_str(),
            &address.sin6_addr);
  checked(sendto(socket(AF_INET6, SOCK_DGRAM, 0), "bye", 3, 0, generic(address), sizeof(address)));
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
  // QEMU has no neighbour at the first of these, and the second is its router again.
  sockaddr_in6 neighbour{AF_INET6, htons(hosts_port), 0, {}, 2};
  for (const char* address : {"fe80::99", "::ffff:10.0.2.2"}) {
    inet_pton(AF_INET6, address, &neighbour.sin6_addr);
    tell(address, sendto(socket(AF_INET6, SOCK_DGRAM, 0), "6", 1, 0, generic(neighbour), sizeof(neighbour)));
    const int caller = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, 0);
    tell(address,
         connect(caller, generic(neighbour), sizeof(neighbour)) == 0 || errno == EINPROGRESS ? 0 : -1);
  }
  tell("ping", socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP));
  tell("raw", socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
  std::fflush(stdout);
  checked(sendto(own, &byte, 1, 0, generic(client), length));
  pause();
}

// Calls port 7 until the kernel refuses. Returns how many connections that made.
int use_up_ram() {
  sockaddr_in address{AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}, {}};
  int opened = 0;
  for (int client = 0; (client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)) >= 0; ++opened) {
    if (connect(client, generic(address), sizeof(address)) != 0 && errno != EINPROGRESS) break;
  }
  std::perror("connect");
  return opened;
}

void echo_without_ram() {
  const int listener = bound(SOCK_STREAM);
  checked(listen(listener, 4096));
  dprintf(STDOUT_FILENO, "listening\n");
  const int client = checked(accept(listener, nullptr, nullptr));
  use_up_ram();
  echo_stream(client);
}

void flood() {
  checked(listen(bound(SOCK_STREAM), 4096));
  const int opened = use_up_ram();
  const std::string memory(200 << 20, 'x');  // needs tables
  close_range(3, ~0U, 0);
  usleep(200'000);
  for (int count = 0; count < 200; ++count) std::thread(pause).detach();  // in what the sockets gave back
  std::printf("%d %c\n", opened, memory[opened]);
}

void stall() {
  const std::string bytes(1 << 20, 'x');
  for (int count = 0; count < 150; ++count) {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()));
    std::printf("%zd\n", checked(write(ends[0], bytes.data(), bytes.size())));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 4 && argv[1] == std::string("tell")) tell_and_exit(argv[2], std::atoi(argv[3]));
  if (argc == 4 && argv[1] == std::string("call")) call(argv[2], std::atoi(argv[3]));
  if (argc == 3) answer(std::atoi(argv[2]));
  if (argc == 2 && argv[1] == std::string("flood")) flood();
  if (argc == 2 && argv[1] == std::string("squeeze")) echo_without_ram();
  if (argc == 2 && argv[1] == std::string("stall")) stall();
  if (argc == 2 && argv[1] == std::string("echo")) echo();
}
