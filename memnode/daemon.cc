#include "memnode/daemon.h"

#include <algorithm>

#include "base/posix/clock.h"
#include "base/posix/threads.h"
#include "memnode/node_log.h"
#include "memnode/refusals.h"

namespace farseal::memnode {
namespace {

// Connections that have yet to authenticate. One more closes the oldest, so idle ones cannot lock tenants
// out.
constexpr i64 most_strangers = 512;
constexpr u64 longest_silence_ns = 3'000'000'000;  // a running program's heartbeats are far closer
constexpr u64 pause_without_descriptors_ns = 10'000'000;

std::vector<fabric::Credential> tenants_for(const Daemon::Settings& settings,
                                            const posix::SocketAddress& bound) {
  if (!settings.tenants.empty()) return fabric::read_tenants(settings.tenants);
  if (!bound.is_loopback()) {
    posix::fail("a memory node on ", bound.host(),
                ", which is not loopback, needs --tenants; `farseal tenant` makes that file");
  }
  return {fabric::Credential{}};
}

void log_turned_away(const posix::Descriptor& socket, const char* why) {
  log_refusal(Peer::stranger, Text("hung up on ", describe_peer("", host_of_peer(socket.get())), ": ", why));
}

const char* state_of(const Tenancy::Progress& progress) {
  if (!progress.is_connected) return "disconnected";
  if (posix::monotonic_ns() - progress.heard_ns > longest_silence_ns) return "silent";
  constexpr std::array names{"unsaid", "moving", "no room", "immovable"};
  const auto move = static_cast<size_t>(progress.report.move);
  return names[move < names.size() ? move : 0];
}

}  // namespace

Daemon::Daemon(const Settings& settings)
    : address_(fabric::NodeAddress::parse(settings.listen)),
      bound_(posix::resolve(address_.host, address_.port).front()),
      tenants_(tenants_for(settings, bound_)),
      listener_(posix::listen_tcp(bound_)),
      pool_(settings.bytes, settings.backing),
      ledger_(pool_.bytes().size(), tenants_),
      session_server_(pool_, ledger_, settings.abandon_after_ns) {
  bound_ = posix::SocketAddress::of_this_end(listener_.get());
  address_.port = bound_.port();
  if (address_.fabric == wire::Fabric::rdma) {
    pool_.keep_pages();
    verbs_ = VerbsResponder::listen(bound_, pool_.bytes(), session_server_);
    session_server_.offer_rdma(*verbs_);
  }
  acceptor_ = posix::start_quiet_thread("farseal-accept", [this] { accept_visitors(); });
}

Daemon::~Daemon() {
  announcement_.reset();
  stopping_.raise();
  acceptor_.join();
  listener_ = {};
  session_server_.close();
  for (Visitor& visitor : visitors_) visitor.thread.join();
}

void Daemon::announce(const std::string& pool_url, const std::string& advertised) {
  if (advertised.empty() && (bound_.host() == "0.0.0.0" || bound_.host() == "::"))
    posix::fail(
        "a node that listens on every address needs --advertise, to say which one tenants should use");
  const std::string listed = advertised.empty() ? url() : fabric::NodeAddress::parse(advertised).url();
  announcement_ = pool::announce(
      pool_url, listed,
      [this] { return session_server_.draining() ? std::nullopt : std::optional(ledger_.free_bytes()); },
      log_line);
}

void Daemon::accept_visitors() {
  std::array<pollfd, 2> watched{{{listener_.get(), POLLIN, 0}, {stopping_.descriptor(), POLLIN, 0}}};
  while (watched[1].revents == 0) {
    if (poll(watched.data(), watched.size(), -1) <= 0 || watched[0].revents == 0) continue;
    posix::Descriptor socket = posix::accept_tcp(listener_.get());
    if (socket.get() >= 0) {
      receive(std::move(socket));
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      stopping_.wait(pause_without_descriptors_ns);
    }
  }
}

void Daemon::receive(posix::Descriptor socket) {
  const std::lock_guard lock(mutex_);
  make_room();
  Visitor& visitor = visitors_.emplace_back(Visitor{std::move(socket)});
  try {
    visitor.thread = posix::start_quiet_thread("farseal-control", [this, &visitor] {
      session_server_.serve(visitor.socket, [&] {
        const std::lock_guard knowing(mutex_);
        visitor.known = true;
      });
      const std::lock_guard ending(mutex_);
      visitor.socket = {};
      visitor.done = true;
    });
  } catch (const std::system_error&) {
    log_turned_away(visitor.socket, "there is no thread to spare");
    visitors_.pop_back();
  }
}

void Daemon::make_room() {
  visitors_.remove_if([](Visitor& visitor) {
    if (visitor.done) visitor.thread.join();
    return visitor.done;
  });
  if (std::ranges::count(visitors_, false, &Visitor::known) < most_strangers) return;
  const auto oldest = std::ranges::find(visitors_, false, &Visitor::known);
  log_turned_away(oldest->socket, "too many connections have yet to authenticate, and it was the oldest");
  shutdown(oldest->socket.get(), SHUT_RDWR);
  oldest->known = true;
}

std::string Daemon::status_json() {
  const SessionServer::Counts& counted = counts();
  std::string json =
      Text(R"({"size_bytes": )", pool_.bytes().size(), R"(, "free_bytes": )", ledger_.free_bytes(),
           R"(, "pages": ")", pool_.page_kind(), R"(", "draining": )", session_server_.draining() ? 1 : 0,
           R"(, "sessions": )", counted.sessions.load(), R"(, "resumed": )", counted.resumed.load(),
           R"(, "abandoned": )", counted.abandoned.load(), R"(, "revoked": )", counted.revoked.load(),
           R"(, "refused": )", counted.refused.load(), R"(, "bad_messages": )", counted.bad_messages.load(),
           R"(, "empty_queues": )", store().empty_queues(), R"(, "control_cpu_ns": )",
           store().control_cpu_ns(), R"(, "tenants": {)")
          .c_str();
  const char* separator = "";
  for (Account* account : ledger_.accounts()) {
    if (!account->is_listed() && account->sessions == 0) continue;
    json +=
        Text(std::exchange(separator, ", "), "\"", account->name, R"(": {"quota_bytes": )",
             std::min<u64>(account->quota_bytes, pool_.bytes().size()), R"(, "held_bytes": )",
             account->settled_bytes(), R"(, "sessions": )", account->sessions.load(), R"(, "read_bytes": )",
             account->read_bytes.load(), R"(, "written_bytes": )", account->written_bytes.load(),
             R"(, "refused_allocations": )", account->refused_allocations.load(), "}")
            .view();
  }
  return json + "}}";
}

std::string Daemon::sessions_json() {
  std::string json = "[";
  const char* separator = "";
  for (const std::shared_ptr<Tenancy>& session : session_server_.sessions()) {
    const Tenancy::Progress progress = session->progress();
    json += Text(std::exchange(separator, ", "), R"({"tenant": ")", session->owner().account.name,
                 R"(", "peer": ")", session->owner().peer, R"(", "state": ")", state_of(progress),
                 R"(", "bytes_to_move": )", progress.report.mib_to_move * mib, "}")
                .view();
  }
  return json + "]";
}

}  // namespace farseal::memnode
