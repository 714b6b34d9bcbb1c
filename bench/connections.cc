// What a request costs a server that has many connections open, for `bench guest`.
//
//   bench-connections serve                  echoes on port 7
//   bench-connections CONNECTIONS REQUESTS   is its own client, and prints the nanoseconds of a request
//
// A request is 8 bytes. The answer is the nanoseconds that the server spent on the request before it, from
// the epoll_wait() that found it. That leaves out a client and a network that are themselves slowed by the
// connections.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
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

  // Serves one event, if there is one.
  void step(int timeout_ms) {
    const i64 start = now_ns();
    epoll_event event{};
    if (epoll_wait(epoll_, &event, 1, timeout_ms) != 1) return;
    if (event.data.fd == listener_) return take_client();
    i64 request = 0;
    if (read(event.data.fd, &request, sizeof(request)) <= 0) return void(close(event.data.fd));
    require(write(event.data.fd, &last_ns_, sizeof(last_ns_)) == sizeof(last_ns_), "write");
    last_ns_ = now_ns() - start;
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
  i64 last_ns_ = 0;
};

[[noreturn]] void serve() {
  Server server({AF_INET, htons(7), {}, {}});
  std::puts("listening");
  std::fflush(stdout);
  while (true) server.step(0);
}

// The requests go round all the connections.
void call_itself(size_t connections, i64 requests) {
  require(connections > 0 && requests > 0, "the counts must be positive");
  sockaddr_in address{AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}, {}};
  Server server(address);
  std::vector<int> clients(connections);
  for (int& client : clients) {
    client = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(client, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0, "connect");
    server.step(-1);
  }
  i64 start = 0;
  for (i64 request = -requests / 4; request < requests; ++request) {
    if (request == 0) start = now_ns();  // the rest were to warm up
    const int client = clients[(requests + request) % connections];
    i64 word = 0;
    require(write(client, &word, sizeof(word)) == sizeof(word), "write");
    server.step(-1);
    require(read(client, &word, sizeof(word)) == sizeof(word), "read");
  }
  std::printf("%ld\n", (now_ns() - start) / requests);
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  if (argc == 2) farseal::bench::serve();
  farseal::bench::require(argc == 3, "this program is for `farseal bench guest` to start");
  farseal::bench::call_itself(std::strtoull(argv[1], nullptr, 10), std::strtoll(argv[2], nullptr, 10));
}
