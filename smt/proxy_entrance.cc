#include "posix/log.h"
#include "smt/fields.h"
#include "smt/proxy.h"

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
    std::optional<Verb> due = Verb::open;  // but not yet sent
    Bytes to_server{};
    Bytes to_client{};
    bool is_open = false;
    bool is_writing = false;
    bool is_reading = false;
    bool has_ended = false;
  };

  void accept() {
    posix::Descriptor socket = posix::accept_tcp(listener_);
    if (socket.get() < 0)
      return std::this_thread::sleep_for(std::chrono::milliseconds(1));  // out of descriptors, perhaps
    try {
      if (!station_.endpoint.has_session(session_)) {
        streams_.clear();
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

  // False once the stream is over.
  bool send_due(u64 number, Stream& stream) {
    if (!station_.endpoint.has_session(session_)) return false;
    if (stream.due && call(number, *stream.due, stream.to_server)) {
      if (std::exchange(stream.due, std::nullopt) == Verb::close) return false;
      stream.is_writing = true;
      stream.to_server.clear();
    }
    if (stream.is_open && !stream.is_reading && stream.to_client.empty())
      stream.is_reading = call(number, Verb::read);
    return true;
  }

  static void finish(Stream& stream) { stream = {.socket{}, .due = Verb::close}; }

  static void move_bytes(Stream& stream, short events) {
    if ((events & POLLOUT) != 0 && !write_some(stream.socket.get(), stream.to_client)) return finish(stream);
    if ((events & POLLIN) == 0) return;
    if (std::optional<Bytes> bytes = read_some(stream.socket.get())) {
      stream.has_ended = bytes->empty();
      stream.due = stream.has_ended ? Verb::shut : Verb::write;
      stream.to_server = std::move(*bytes);
    }
  }

  void handle(const Event& event) {
    if (event.kind == Event::Kind::failure && event.rpc.id == 0)
      posix::log("the session has ended: ", event.text());
    const auto call =
        event.rpc.session == session_ ? calls_.extract(event.rpc.id) : decltype(calls_)::node_type();
    const auto found = call ? streams_.find(call.mapped().first) : streams_.end();
    if (found == streams_.end() || found->second.due == Verb::close) return;
    Stream& stream = found->second;
    const bool has_failed = event.kind == Event::Kind::failure || event.bytes().empty();
    const auto outcome = has_failed ? Outcome::failed : static_cast<Outcome>(event.bytes().front());
    if (outcome == Outcome::failed)
      posix::log("a connection has ended: ", event.text().substr(has_failed ? 0 : 1));
    if (call.mapped().second != Verb::read) {
      // The server's last words may still be on their way, so only a read ends an open stream in order.
      if (outcome == Outcome::failed) return finish(stream);
      stream.has_ended |= outcome == Outcome::ended;
      stream.is_open = true;
      stream.is_writing = false;
      return;
    }
    if (outcome != Outcome::done) return finish(stream);
    stream.is_reading = false;
    stream.to_client.assign(event.bytes().begin() + 1, event.bytes().end());
    if (!write_some(stream.socket.get(), stream.to_client)) finish(stream);
  }

  Station& station_;
  int listener_;
  const std::function<u64()>& connect_;
  u64 session_ = 0;
  u64 last_stream_ = 0;
  std::map<u64, Stream> streams_;
  std::unordered_map<u64, std::pair<u64, Verb>> calls_;
  std::vector<pollfd> watched_;
};

}  // namespace

void run_entrance(Station& station, int listener, const std::function<u64()>& connect, int stop) {
  Entrance entrance(station, listener, connect);
  while (entrance.step(stop)) {
  }
}

}  // namespace farseal::smt::proxy
