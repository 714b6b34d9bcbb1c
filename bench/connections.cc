// What a request costs a server that has many connections open, for `bench guest`.
//
//   bench-connections serve                          echoes on port 7
//   bench-connections CONNECTIONS REQUESTS ADDRESS   calls such a server, and prints a request's nanoseconds
//   bench-connections CONNECTIONS REQUESTS           the same, and is its own server on the loopback
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace farseal::bench {
namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::perror(what);
  std::exit(1);
}

i64 now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class Server {
 public:
  explicit Server(sockaddr_in address) {
    require(bind(listener_, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0 &&
                listen(listener_, 128) == 0,
            "listen");
    watch(listener_);
  }

  // Serves one event.
  void step() const {
    epoll_event event{};
    require(epoll_wait(epoll_, &event, 1, -1) == 1, "epoll_wait");
    if (event.data.fd == listener_) return take_client();
    i64 word = 0;
    if (read(event.data.fd, &word, sizeof(word)) <= 0) return void(close(event.data.fd));
    require(write(event.data.fd, &word, sizeof(word)) == sizeof(word), "write");
  }

 private:
  void watch(int descriptor) const {
    epoll_event event{EPOLLIN, {.fd = descriptor}};
    require(epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event) == 0, "epoll_ctl");
  }

  // With keep-alives, as Go's and Redis's have, so that each connection has a timer.
  void take_client() const {
    const int client = accept(listener_, nullptr, nullptr);
    const int on = 1;
    require(client >= 0 && setsockopt(client, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)) == 0 &&
                setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0,
            "accept");
    watch(client);
  }

  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  int epoll_ = epoll_create1(0);
};

[[noreturn]] void serve() {
  const Server server({AF_INET, htons(7), {}, {}});
  std::puts("listening");
  std::fflush(stdout);
  while (true) server.step();
}

// The requests go round all the connections, one at a time.
void call(i64 connections, i64 requests, const char* host) {
  require(connections > 0 && requests > 0, "the counts must be positive");
  sockaddr_in address{AF_INET, htons(7), {inet_addr(host != nullptr ? host : "127.0.0.1")}, {}};
  const auto own_server = host == nullptr ? std::optional<Server>(address) : std::nullopt;
  const auto ask = [&](int client, i64 number) {
    require(write(client, &number, sizeof(number)) == sizeof(number), "write");
    if (own_server) own_server->step();
    i64 answer = 0;
    require(read(client, &answer, sizeof(answer)) == sizeof(answer) && answer == number, "read");
  };
  std::vector<int> clients(connections);
  for (int& client : clients) {
    client = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(client, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0, "connect");
    if (own_server) own_server->step();
    ask(client, client);
  }
  const i64 start = now_ns();
  for (i64 number = 0; number < requests; ++number) ask(clients[number % connections], number);
  std::printf("%ld\n", (now_ns() - start) / requests);
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  if (argc == 2) farseal::bench::serve();
  farseal::bench::require(argc > 2, "this program is for `farseal bench guest` to start");
  farseal::bench::call(std::strtoll(argv[1], nullptr, 10), std::strtoll(argv[2], nullptr, 10), argv[3]);
}
