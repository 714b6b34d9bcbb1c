#include <algorithm>

#include "base/posix/clock.h"
#include "extensions/smt/proxy.h"

namespace farseal::smt::proxy {

bool await_work(Station& station, std::vector<pollfd>& watched) {
  station.flush();
  watched.push_back({station.socket.descriptor(), POLLIN, 0});
  const u64 next_ns = station.endpoint.has_event() ? 0 : station.endpoint.next_work_ns();
  const timespec timeout{
      0, static_cast<long>(std::min<u64>(next_ns - std::min(next_ns, posix::monotonic_ns()), 100'000'000))};
  if (ppoll(watched.data(), watched.size(), &timeout, nullptr) == 0) station.endpoint.use_idle_time();
  watched.back().revents != 0 ? void(station.receive()) : station.read_clocks();
  return watched.front().revents == 0;
}

std::optional<Bytes> read_some(int socket) {
  static thread_local Bytes buffer(most_bytes_at_once);
  const ssize_t size = recv(socket, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  return Bytes(buffer.begin(), buffer.begin() + posix::checked(size, "read"));
}

void reset_on_close(int socket) {
  const linger at_once{1, 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

bool write_some(int socket, Bytes& bytes) {
  const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN || errno == EINTR;
  bytes.erase(bytes.begin(), bytes.begin() + sent);
  return true;
}

}  // namespace farseal::smt::proxy
