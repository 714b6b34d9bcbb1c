#include "launch/status_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <memory>

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "base/posix/random.h"
#include "base/posix/threads.h"
#include "base/quantities.h"
#include "launch/shared_block.h"

namespace farseal::launch {
namespace {

// Callers that may still send a request. One more takes the place of the earliest.
constexpr size_t most_callers = 8;
constexpr size_t longest_name = 64;

using Line = BoundedText<16 * kib>;

// Each byte becomes the character of its number, so that the JSON is valid whatever the text's encoding.
void add_quoted(Line& line, std::string_view text) {
  line.add("\"");
  for (const char& letter : text) {
    const u8 byte = letter;
    const std::string_view digits = "0123456789abcdef";
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\')
      line.add(std::string_view(&letter, 1));
    else
      line.add("\\u00", digits.substr(byte / 16, 1), digits.substr(byte % 16, 1));
  }
  line.add("\"");
}

// A line is far shorter than the socket's buffer.
void send_line(int link, const Line& line) {
  send(link, line.c_str(), line.view().size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void answer(int link, std::string_view refusal) {
  Line line(R"({"refusal": )");
  add_quoted(line, refusal);
  line.add("}\n");
  send_line(link, line);
}

}  // namespace

StatusSocket::StatusSocket(Sources sources)
    : sources_(std::move(sources)),
      listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  const u64 unguessable = posix::random_value<u64>();
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = Text("farseal-job-1 ", sources_.command, " ", getpid(), " ", unguessable)
                            .view()
                            .copy(&address.sun_path[1], 100);
  if (listener_.get() < 0 ||
      bind(listener_.get(), reinterpret_cast<sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + length) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    posix::log("warning: `farseal top`, `resize` and --metrics will not see this job: ", std::strerror(errno),
               errno == EAFNOSUPPORT ? ". A unit's RestrictAddressFamilies= must allow AF_UNIX" : "");
    return;
  }
  thread_ = posix::start_quiet_thread("farseal-status", [this] { serve(); });
}

StatusSocket::~StatusSocket() {
  shutdown(listener_.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  if (resizer_.joinable()) resizer_.join();
}

void StatusSocket::serve() {
  std::array<Caller, most_callers> callers;  // the latest first
  std::array<pollfd, most_callers + 1> watched{};
  for (;;) {
    for (size_t index = 0; index < most_callers; ++index)
      watched[index] = {callers[index].link.get(), POLLIN, 0};
    watched.back() = {listener_.get(), POLLIN, 0};
    if (poll(watched.data(), watched.size(), -1) < 0) {
      if (errno == EINTR || errno == ENOMEM) continue;
      return;
    }
    if ((watched.back().revents & (POLLHUP | POLLNVAL)) != 0) return;
    for (size_t index = 0; index < most_callers; ++index) {
      if (watched[index].revents != 0) hear(callers[index]);
    }
    if (watched.back().revents == 0) continue;
    if (posix::Descriptor link = greet(); link.get() >= 0) {
      auto* place = std::find_if(callers.begin(), callers.end() - 1,
                                 [](const Caller& each) { return each.link.get() < 0; });
      *place = {std::move(link), {}};
      std::rotate(callers.begin(), place, place + 1);
    }
  }
}

// Returns the link to a new caller who may see the job, or none.
posix::Descriptor StatusSocket::greet() const {
  posix::Descriptor link(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (link.get() < 0) {
    pollfd listener{listener_.get(), 0, 0};  // until a descriptor may be free, or the listener is shut down
    if (errno != EAGAIN && errno != ECONNABORTED) poll(&listener, 1, 100);
    return {};
  }
  ucred peer{0, ~0U, 0};
  socklen_t length = sizeof(peer);
  getsockopt(link.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
  if (peer.uid != 0 && peer.uid != geteuid()) return {};
  send_status(link.get());
  return link;
}

void StatusSocket::send_status(int link) const {
  const dilos::Counters& counters = sources_.status.counters;
  Line line(R"({"format": 1, "kind": ")", sources_.kind, R"(", "now_ns": )", posix::monotonic_ns(),
            R"(, "server": )", getpid(), R"(, "program": )", sources_.program, R"(, "processes": )",
            sources_.processes != nullptr ? sources_.processes->get() : 1, R"(, "size_bytes": )",
            sources_.size_bytes, R"(, "name": )");
  add_quoted(line, std::string_view(sources_.name).substr(0, longest_name));
  line.add(R"(, "fetch_sum_ns": )", counters.fetch_latency.sum_ns(), R"(, "fetch_ns": {)");
  const char* separator = "";
  for (size_t bucket = 0; bucket < dilos::LatencyHistogram::bucket_count; ++bucket) {
    if (const u64 count = counters.fetch_latency.count(bucket); count != 0) {
      line.add(std::exchange(separator, ", "), "\"", dilos::LatencyHistogram::upper_bound_ns(bucket),
               "\": ", count);
    }
  }
  // A guest can write anything in its status.
  const secure::Crypto crypto = sources_.status.crypto_in_use;
  const auto json =
      counters.to_json(static_cast<size_t>(crypto) < secure::crypto_names.size() ? name_of(crypto) : "");
  line.add(R"(}, "counters": )", json.view().substr(0, json.view().find('\n')), "}\n");
  send_line(link, line);
}

void StatusSocket::hear(Caller& caller) {
  std::array<char, 32> bytes{};
  const ssize_t count = recv(caller.link.get(), bytes.data(), bytes.size(), 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count > 0) caller.request.add(std::string_view(bytes.data(), count));
  const std::string_view heard = caller.request.view();
  const size_t end = heard.find('\n');
  if (count > 0 && end == std::string_view::npos && heard.size() < bytes.size()) return;

  posix::Descriptor link = std::move(caller.link);
  if (heard.empty()) return;
  const std::string_view verb = "resize ";
  const std::optional<u64> local_bytes = end != std::string_view::npos && heard.starts_with(verb)
                                             ? parse_whole_number(heard.substr(0, end).substr(verb.size()))
                                             : std::nullopt;
  if (!local_bytes) return answer(link.get(), "the job does not know that request");
  resize(std::move(link), *local_bytes);
}

void StatusSocket::resize(posix::Descriptor link, u64 local_bytes) {
  if (!sources_.resize)
    return answer(link.get(), Text("`farseal ", sources_.kind, "` has no cap that can be moved").view());
  if (is_resizing_.exchange(true)) return answer(link.get(), "the job is still busy with another resize");
  if (resizer_.joinable()) resizer_.join();
  const auto shared_link = std::make_shared<posix::Descriptor>(std::move(link));
  const auto finish = [this, shared_link](const Text& refusal) {
    is_resizing_ = false;
    answer(shared_link->get(), refusal.view());
  };
  try {
    resizer_ = posix::start_quiet_thread("farseal-resize", [this, finish, local_bytes] {
      try {
        finish(sources_.resize(local_bytes));
      } catch (const std::exception& error) {
        finish(Text(error.what()));
      }
    });
  } catch (const std::exception& error) {
    finish(Text("cannot start a thread: ", error.what()));
  }
}

}  // namespace farseal::launch
