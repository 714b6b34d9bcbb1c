#include "extensions/smt/station.h"

#include <poll.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"

namespace farseal::smt {
namespace {

constexpr u64 ns_per_s = 1'000'000'000;

}  // namespace

Station::Station(const std::string& identity_file, const Url& local, const Settings& settings,
                 bool may_coalesce)
    : credentials(Credentials::read(identity_file)),
      socket(local, may_coalesce),
      endpoint(socket, credentials, settings) {
  read_clocks();
}

Station::~Station() {
  posix::or_error(false, [this] {
    endpoint.close_all();
    socket.flush();
    return true;
  });
}

void Station::read_clocks() { endpoint.set_time(now_ns_ = posix::monotonic_ns(), time(nullptr)); }

Address Station::address_of(const std::string& url) const {
  const Url peer = Url::parse(url);
  if (peer.is_raw != socket.url().is_raw || peer.address.any.sa_family != socket.url().address.any.sa_family)
    posix::fail(url, " cannot be reached from ", socket.url().text(), ", which is another kind of address");
  return peer.address;
}

bool Station::receive() {
  read_clocks();
  return socket.receive([this](const Address& from, std::span<const u8> packet) {
    endpoint.receive(from, packet);
  }) != 0;
}

void Station::flush() {
  endpoint.advance();
  socket.flush();
}

bool Station::sleep(u64 longest_ns, int other) {
  if (endpoint.has_event() || endpoint.use_idle_time()) return true;
  const u64 until_work_ns =
      endpoint.next_work_ns() - std::min(endpoint.next_work_ns(), posix::monotonic_ns());
  const u64 ns = std::min(longest_ns, until_work_ns);
  const timespec timeout{static_cast<time_t>(ns / ns_per_s), static_cast<long>(ns % ns_per_s)};
  std::array<pollfd, 2> watched{{{socket.descriptor(), POLLIN, 0}, {other, POLLIN, 0}}};
  return ppoll(watched.data(), watched.size(), &timeout, nullptr) >= 0;
}

std::optional<Event> Station::await_event(u64 timeout_ns) {
  const u64 start_ns = posix::monotonic_ns();
  while (!endpoint.has_event()) {
    const bool is_busy = receive();
    flush();
    const u64 waited_ns = now_ns_ - start_ns;
    if (waited_ns >= timeout_ns || (!is_busy && !sleep(timeout_ns - waited_ns))) break;
  }
  return endpoint.next_event();
}

}  // namespace farseal::smt
