#include "base/posix/log.h"
#include "extensions/smt/fields.h"
#include "extensions/smt/proxy.h"

namespace farseal::smt::proxy {
namespace {

class Entrance {
 public:
  Entrance(Station& station, int listener, const std::function<u64()>& connect)
      : station_(station), listener_(listener), connect_(connect) {}

  bool step(int stop) {
    watched_ = {{stop, POLLIN, 0}, {listener_, POLLIN, 0}};
    for (auto each = streams_.begin(); each != streams_.end();) {
      Stream& stream = each->second;
      if (send_due(each->first, stream)) {
        const bool wants_input = stream.is_open && !stream.due && !stream.is_writing && !stream.has_ended;
        const auto events =
            static_cast<short>((wants_input ? POLLIN : 0) | (stream.to_client.empty() ? 0 : POLLOUT));
        watched_.push_back({events != 0 ? stream.socket.get() : -1, events, 0});
        ++each;
      } else {
        each = streams_.erase(each);
      }
    }
    std::erase_if(endings_, [this](const auto& each) {
      return !station_.endpoint.has_session(session_) || call(each.first, each.second);
    });
    if (!await_work(station_, watched_)) return false;
    for (size_t index = 2; auto& [number, stream] : streams_) {
      if (const pollfd& own = watched_[index++]; own.revents != 0) move_bytes(stream, own.events);
    }
    while (const std::optional<Event> event = station_.endpoint.next_event()) handle(*event);
    if (watched_[1].revents != 0) accept();
    return true;
  }

 private:
  struct Stream {
    posix::Descriptor socket;
    std::optional<Verb> due = Verb::open;  // the next request to send
    Bytes to_server{};
    Bytes to_client{};
    bool is_open = false;
    bool is_writing = false;
    bool is_reading = false;
    bool has_ended = false;  // no more data goes from the client to the server
    bool server_has_ended = false;
    bool is_broken = false;
  };

  void accept() {
    posix::Descriptor socket = posix::accept_tcp(listener_);
    if (socket.get() < 0)
      return std::this_thread::sleep_for(std::chrono::milliseconds(1));  // out of descriptors, perhaps
    try {
      if (!station_.endpoint.has_session(session_)) {
        for (const auto& [number, stream] : streams_) reset_on_close(stream.socket.get());
        streams_.clear();
        endings_.clear();
        calls_.clear();
        session_ = connect_();
      }
      streams_.emplace(++last_stream_, Stream{std::move(socket)});
    } catch (const std::runtime_error& error) {
      posix::log(error.what());
    }
  }

  bool call(u64 number, Verb verb, std::span<const u8> bytes = {}) {
    const std::optional<u64> id = station_.endpoint.call(
        session_, FieldWriter().number(static_cast<u8>(verb)).number(number).raw(bytes).bytes);
    if (id) calls_[*id] = {number, verb};
    return id.has_value();
  }

  // Sends the stream's pending requests. Returns false once the stream is over.
  bool send_due(u64 number, Stream& stream) {
    stream.is_broken |= !station_.endpoint.has_session(session_);
    if (stream.is_broken) reset_on_close(stream.socket.get());
    if (stream.is_broken ||
        (stream.has_ended && stream.server_has_ended && !stream.due && !stream.is_writing)) {
      endings_.emplace_back(number, stream.is_broken ? Verb::abort : Verb::close);
      return false;
    }
    if (stream.due && call(number, *stream.due, stream.to_server)) {
      stream.due.reset();
      stream.is_writing = true;
      stream.to_server.clear();
    }
    if (stream.is_open && !stream.is_reading && !stream.server_has_ended && stream.to_client.empty())
      stream.is_reading = call(number, Verb::read);
    return true;
  }

  static void move_bytes(Stream& stream, short events) try {
    if ((events & POLLOUT) != 0) stream.is_broken |= !write_some(stream.socket.get(), stream.to_client);
    if ((events & POLLIN) == 0) return;
    if (std::optional<Bytes> bytes = read_some(stream.socket.get())) {
      stream.has_ended = bytes->empty();
      stream.due = stream.has_ended ? Verb::shut : Verb::write;
      stream.to_server = std::move(*bytes);
    }
  } catch (const std::runtime_error&) {
    stream.is_broken = true;
  }

  void handle(const Event& event) {
    if (event.kind == Event::Kind::failure && event.rpc.id == 0)
      posix::log("the session has ended: ", event.text());
    const auto call =
        event.rpc.session == session_ ? calls_.extract(event.rpc.id) : decltype(calls_)::node_type();
    if (!call) return;
    const auto [number, verb] = call.mapped();
    const bool has_failed = event.kind == Event::Kind::failure || event.bytes().empty();
    if (verb >= Verb::close && has_failed) endings_.emplace_back(number, verb);
    const auto found = streams_.find(number);
    if (found == streams_.end()) return;
    Stream& stream = found->second;
    const auto outcome = has_failed ? Outcome::failed : static_cast<Outcome>(event.bytes().front());
    if (outcome == Outcome::failed) {
      if (!std::exchange(stream.is_broken, true))
        posix::log("a connection has broken: ", event.text().substr(has_failed ? 0 : 1));
    } else if (verb != Verb::read) {
      // The server's last bytes may still be on their way, so a refused write ends only the direction towards
      // the server.
      stream.has_ended |= outcome == Outcome::ended;
      stream.is_open = true;
      stream.is_writing = false;
    } else if (outcome == Outcome::ended) {
      stream.server_has_ended = true;
      shutdown(stream.socket.get(), SHUT_WR);
    } else {
      stream.is_reading = false;
      stream.to_client.assign(event.bytes().begin() + 1, event.bytes().end());
      stream.is_broken |= !write_some(stream.socket.get(), stream.to_client);
    }
  }

  Station& station_;
  int listener_;
  const std::function<u64()>& connect_;
  u64 session_ = 0;
  u64 last_stream_ = 0;
  std::map<u64, Stream> streams_;
  std::unordered_map<u64, std::pair<u64, Verb>> calls_;
  std::vector<std::pair<u64, Verb>> endings_;  // closes and aborts not yet sent to the exit proxy
  std::vector<pollfd> watched_;
};

}  // namespace

void run_entrance(Station& station, int listener, const std::function<u64()>& connect, int stop) {
  Entrance entrance(station, listener, connect);
  while (entrance.step(stop)) {
  }
}

}  // namespace farseal::smt::proxy
