#include "linux/run/status_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::run {

StatusSocket::StatusSocket(const Sources& sources)
    : sources_(sources), listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = Text("farseal-run-1 ", sources.command).view().copy(&address.sun_path[1], 100);
  if (bind(listener_.get(), reinterpret_cast<sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + length) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    posix::log("warning: `farseal top` will not see this job: ", std::strerror(errno));
    return;
  }
  thread_ = posix::start_quiet_thread("farseal-status", [this] { serve(); });
}

StatusSocket::~StatusSocket() {
  shutdown(listener_.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void StatusSocket::serve() const {
  for (;;) {
    const posix::Descriptor caller(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (caller.get() < 0 && (errno == EMFILE || errno == ENFILE)) {
      pollfd listener{listener_.get(), 0, 0};  // until a descriptor may be free, or the listener is shut down
      if (poll(&listener, 1, 100) <= 0) continue;
      return;
    }
    if (caller.get() < 0 && errno != EINTR && errno != ECONNABORTED) return;
    ucred peer{0, ~0U, 0};
    socklen_t length = sizeof(peer);
    getsockopt(caller.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
    if (peer.uid != 0 && peer.uid != geteuid()) continue;
    const std::string json = report();
    send(caller.get(), json.data(), json.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
}

std::string StatusSocket::report() const {
  const launch::NodeStatus& status = sources_.block.status;
  std::string json(Text(R"({"format": 1, "now_ns": )", posix::monotonic_ns(), R"(, "program": )",
                        sources_.program, R"(, "processes": )", sources_.processes.get(),
                        R"(, "cap_bytes": )", status.counters.cap_bytes.get(), R"(, "fetch_ns": {)")
                       .view());
  using dilos::LatencyHistogram;
  const char* separator = "";
  for (size_t bucket = 0; bucket < LatencyHistogram::bucket_count; ++bucket) {
    if (const u64 count = status.counters.fetch_latency.count(bucket); count != 0)
      json +=
          Text(std::exchange(separator, ", "), "\"", LatencyHistogram::upper_bound_ns(bucket), "\": ", count)
              .view();
  }
  return json + R"(}, "counters": )" + status.counters.to_json(name_of(status.crypto_in_use)).c_str() + "}";
}

}  // namespace farseal::run
