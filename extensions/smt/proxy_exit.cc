#include "extensions/smt/fields.h"
#include "extensions/smt/proxy.h"

namespace farseal::smt::proxy {
namespace {

constexpr u64 sweep_period_ns = 1'000'000'000;

class Exit {
 public:
  Exit(Station& station, const std::vector<posix::SocketAddress>& target)
      : station_(station), target_(target) {}

  bool step(int stop) {
    watched_ = {{stop, POLLIN, 0}};
    for (const auto& [key, stream] : streams_) {
      const auto events =
          static_cast<short>((stream.read ? POLLIN : 0) | (stream.write || stream.open ? POLLOUT : 0));
      watched_.push_back({events != 0 ? stream.socket.get() : -1, events, 0});
    }
    if (!await_work(station_, watched_)) return false;
    for (size_t index = 1; auto& [key, stream] : streams_) {
      if (watched_[index++].revents == 0) continue;
      if (stream.open) go_on_opening(stream);
      if (stream.write) go_on_writing(stream);
      if (stream.read) go_on_reading(stream);
    }
    while (const std::optional<Event> event = station_.endpoint.next_event()) {
      try {
        handle(event->rpc, event->bytes());
      } catch (const std::runtime_error& error) {
        answer(event->rpc, Outcome::failed, bytes_in(error.what()));
      }
    }
    if (station_.now_ns() > next_sweep_ns_) {
      next_sweep_ns_ = station_.now_ns() + sweep_period_ns;
      std::erase_if(streams_, [this](const auto& each) {
        return station_.endpoint.peer_name(each.first.first).empty();
      });
    }
    return true;
  }

 private:
  struct Stream {
    posix::Descriptor socket{};
    size_t addresses_tried = 0;
    std::optional<RpcId> open{};
    std::optional<RpcId> read{};
    std::optional<RpcId> write{};
    Bytes unwritten{};
  };

  void answer(const RpcId& rpc, Outcome outcome, std::span<const u8> bytes = {}) {
    station_.endpoint.respond(rpc, FieldWriter().number(static_cast<u8>(outcome)).raw(bytes).bytes);
  }

  void go_on_writing(Stream& stream) {
    const bool is_alive = write_some(stream.socket.get(), stream.unwritten);
    if (!is_alive || stream.unwritten.empty())
      answer(*std::exchange(stream.write, std::nullopt), is_alive ? Outcome::done : Outcome::ended);
  }

  void go_on_reading(Stream& stream) try {
    if (const std::optional<Bytes> bytes = read_some(stream.socket.get()))
      answer(*std::exchange(stream.read, std::nullopt), bytes->empty() ? Outcome::ended : Outcome::done,
             *bytes);
  } catch (const std::runtime_error& error) {
    answer(*std::exchange(stream.read, std::nullopt), Outcome::failed, bytes_in(error.what()));
  }

  // Tries the target's addresses in turn. Called for the open request, and again when each attempt ends.
  void go_on_opening(Stream& stream) {
    std::string trouble;
    for (bool has_begun = stream.addresses_tried != 0; has_begun || stream.addresses_tried < target_.size();
         has_begun = false) {
      try {
        if (has_begun) {
          posix::finish_connecting(stream.socket.get());
          answer(*std::exchange(stream.open, std::nullopt), Outcome::done);
        } else {
          stream.socket = posix::start_connecting(target_[stream.addresses_tried++]);
        }
        return;
      } catch (const std::runtime_error& error) {
        trouble = error.what();
      }
    }
    answer(*std::exchange(stream.open, std::nullopt), Outcome::failed,
           bytes_in("the far proxy cannot reach its server: " + trouble));
  }

  void handle(const RpcId& rpc, std::span<const u8> request) {
    FieldReader fields(request);
    const auto verb = static_cast<Verb>(fields.number<u8>());
    const std::pair key(rpc.session, fields.number<u64>());
    if (verb == Verb::open) return go_on_opening(streams_[key] = {.open = rpc});
    const auto found = streams_.find(key);
    if (found == streams_.end()) return answer(rpc, Outcome::ended);
    Stream& stream = found->second;
    if (verb == Verb::read) {
      stream.read = rpc;
      return;
    }
    if (verb == Verb::write) {
      const std::span<const u8> bytes = fields.rest();
      stream.write = rpc;
      stream.unwritten.assign(bytes.begin(), bytes.end());
      return go_on_writing(stream);
    }
    if (verb == Verb::shut) shutdown(stream.socket.get(), SHUT_WR);
    if (verb == Verb::abort) reset_on_close(stream.socket.get());
    if (verb >= Verb::close) {
      for (const std::optional<RpcId>& waiting : {stream.open, stream.read, stream.write}) {
        if (waiting) answer(*waiting, Outcome::ended);
      }
      streams_.erase(found);
    }
    answer(rpc, Outcome::done);
  }

  Station& station_;
  const std::vector<posix::SocketAddress>& target_;
  std::map<std::pair<u64, u64>, Stream> streams_;  // by session and number
  std::vector<pollfd> watched_;
  u64 next_sweep_ns_ = 0;
};

}  // namespace

void run_exit(Station& station, const std::vector<posix::SocketAddress>& target, int stop) {
  Exit exit(station, target);
  while (exit.step(stop)) {
  }
}

}  // namespace farseal::smt::proxy
