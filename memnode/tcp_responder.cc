#include "memnode/tcp_responder.h"

#include <poll.h>
#include <sched.h>
#include <sys/uio.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/threads.h"
#include "base/spin_account.h"
#include "fabric/tcp/stream_buffer.h"
#include "memnode/node_log.h"

namespace farseal::memnode {
namespace {

constexpr size_t input_bytes = 256 * kib;
// Few enough that the tenant works on one batch of replies while the next is sent.
constexpr size_t replies_per_send = 16;

// Waking a thread costs more than a round trip, so one that has just had work looks for more for this long.
constexpr u64 spin_ns = 100'000;
constexpr u64 polls_per_yield = 16;

// Keeps a core free of spinning, for the connections that sleep and for the kernel.
class SpinPermit {
 public:
  SpinPermit() : granted_(spinners++ + 1 < cores) {}
  ~SpinPermit() { --spinners; }
  SpinPermit(const SpinPermit&) = delete;
  SpinPermit& operator=(const SpinPermit&) = delete;
  explicit operator bool() const { return granted_; }

 private:
  static inline const u32 cores = std::thread::hardware_concurrency();
  static inline std::atomic<u32> spinners{0};
  bool granted_;
};

}  // namespace

class TcpDomain::Connection final : public DataConnection {
 public:
  Connection(TcpDomain& domain, posix::Descriptor socket, u32 channel, const wire::Block& answer)
      : domain_(domain), socket_(std::move(socket)), channel_(channel), answer_(answer) {
    thread_ = posix::start_quiet_thread("farseal-tcp", [this] { run(); });
  }

  ~Connection() override {
    closing_ = true;
    shutdown(socket_.get(), SHUT_RDWR);
    thread_.join();
  }

 private:
  void run() {
    queue(answer_);
    try {
      while (send_replies() && receive() && execute_all()) {
      }
    } catch (const std::bad_alloc&) {
      // That costs only this connection.
    }
    set_accessing(false);
    shutdown(socket_.get(), SHUT_RDWR);
  }

  bool receive() {
    const std::span<u8> room = input_.room(sizeof(wire::Request) + wire::largest_transfer_bytes);
    const auto try_once = [&] { return recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT); };
    const auto must_wait = [](ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); };
    ssize_t received = try_once();
    if (const SpinPermit may_spin;
        may_spin && must_wait(received) && spinning_.start(posix::monotonic_ns())) {
      for (u64 polls = 1; must_wait(received = try_once()); ++polls) {
        if (polls % polls_per_yield != 0) continue;
        if (spinning_.has_run_out(posix::monotonic_ns())) break;
        sched_yield();
      }
      spinning_.end(posix::monotonic_ns());
    }
    for (; must_wait(received); received = try_once()) wait_for(POLLIN);
    if (received > 0) input_.commit(received);
    return received > 0 && !closing_;
  }

  // False ends the connection. The requests behind an error are flushed with it.
  bool execute_all() {
    while (input_.held().size() >= sizeof(wire::Request)) {
      const auto request = input_.peek<wire::Request>();
      if (!is_well_formed(request)) return refuse(wire::Outcome::bad_request);
      const size_t frame_bytes =
          sizeof(request) + (request.operation != wire::Operation::read ? request.length : 0);
      if (input_.held().size() < frame_bytes) break;

      // Reads are sent straight from the pool, so they must leave before a write can change it.
      const bool writing = request.operation == wire::Operation::write;
      const bool send_first = reply_count_ == replies_.size() || (writing && read_bytes_ != 0);
      if (send_first && !send_replies()) return false;
      const std::span<const u8> payload = input_.held().first(frame_bytes).subspan(sizeof(request));
      if (!(is_for_management() ? trigger_chain(payload) : access(request, payload)))
        return refuse(wire::Outcome::access_error);
      input_.consume(frame_bytes);
    }
    return true;
  }

  bool is_for_management() const { return channel_ >= wire::max_channels; }

  bool is_well_formed(const wire::Request& request) const {
    if (request.serial != next_serial_) return false;
    if (is_for_management())
      return request.operation == wire::Operation::send && request.length == sizeof(wire::Handle) &&
             domain_.group_;
    return (request.operation == wire::Operation::read || request.operation == wire::Operation::write) &&
           request.length != 0 && request.length <= domain_.transfer_bytes_;
  }

  bool access(const wire::Request& request, std::span<const u8> payload) {
    set_accessing(true);
    u8* memory = domain_.locate(channel_, request);
    if (memory == nullptr) return false;
    copy_bytes(payload, memory);
    reply(wire::Outcome::done);
    if (payload.empty()) queue({memory, request.length});
    (payload.empty() ? read_bytes_ : written_bytes_) += request.length;
    return true;
  }

  bool trigger_chain(std::span<const u8> message) {
    if (!domain_.group_) return false;
    if (channel_ == wire::freeing_channel) {
      const bool freed = domain_.group_->free(message);
      if (freed) reply(wire::Outcome::done);
      return freed;
    }
    const wire::Chunk& chunk = chunks_[reply_count_] = domain_.group_->allocate(message);
    reply(wire::Outcome::done);
    queue(wire::bytes_of(chunk));
    return true;
  }

  void set_accessing(bool accessing) {
    if (std::exchange(is_accessing_, accessing) == accessing) return;
    rnic::QueuePair& queue_pair = domain_.queue_pairs_[channel_];
    accessing ? queue_pair.begin_accesses() : queue_pair.end_accesses();
  }

  // A tenant that is slow to take its replies must hold up no unbind, nor see what the next owner writes.
  void set_unsent_aside(msghdr& message) {
    if (!is_accessing_) return;
    unsent_.clear();
    for (const iovec& piece : std::span(message.msg_iov, message.msg_iovlen)) {
      const auto* start = static_cast<const u8*>(piece.iov_base);
      unsent_.insert(unsent_.end(), start, start + piece.iov_len);
    }
    *message.msg_iov = {unsent_.data(), unsent_.size()};
    message.msg_iovlen = 1;
    set_accessing(false);
  }

  bool refuse(wire::Outcome outcome) {
    ++domain_.bad_messages_;
    log_refusal(
        Peer::tenant,
        Text("refused a transfer of ", domain_.peer_, ": ",
             outcome == wire::Outcome::bad_request ? "it is garbled" : "that memory is not the session's"));
    if (!send_replies()) return false;
    reply(outcome);
    send_replies();
    return false;
  }

  void reply(wire::Outcome outcome) {
    queue(wire::bytes_of(replies_[reply_count_++] = {next_serial_++, outcome}));
  }
  void queue(std::span<const u8> bytes) {
    pieces_[piece_count_++] = {const_cast<u8*>(bytes.data()), bytes.size()};
  }

  bool send_replies() {
    msghdr message{};
    message.msg_iov = pieces_.data();
    message.msg_iovlen = std::exchange(piece_count_, 0);
    reply_count_ = 0;
    while (message.msg_iovlen > 0) {
      const ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent < 0 && errno != EAGAIN && errno != EINTR) return false;
      skip(message, std::max<ssize_t>(sent, 0));
      if (message.msg_iovlen > 0) set_unsent_aside(message);
      if (sent < 0) wait_for(POLLOUT);
    }
    set_accessing(false);
    if (read_bytes_ != 0) domain_.account_.read_bytes += std::exchange(read_bytes_, 0);
    if (written_bytes_ != 0) domain_.account_.written_bytes += std::exchange(written_bytes_, 0);
    return true;
  }

  static void skip(msghdr& message, size_t bytes) {
    for (; message.msg_iovlen > 0 && bytes >= message.msg_iov->iov_len; --message.msg_iovlen)
      bytes -= message.msg_iov++->iov_len;
    if (message.msg_iovlen == 0) return;
    *message.msg_iov = {static_cast<u8*>(message.msg_iov->iov_base) + bytes,
                        message.msg_iov->iov_len - bytes};
  }

  void wait_for(short events) const {
    pollfd watched{socket_.get(), events, 0};
    poll(&watched, 1, -1);
  }

  TcpDomain& domain_;
  posix::Descriptor socket_;
  u32 channel_;
  wire::Block answer_;
  fabric::StreamBuffer input_{input_bytes};
  SpinAccount spinning_{spin_ns};
  u32 next_serial_ = 0;
  std::array<wire::Reply, replies_per_send> replies_{};
  std::array<wire::Chunk, replies_per_send> chunks_{};
  size_t reply_count_ = 0;
  bool is_accessing_ = false;
  std::vector<u8> unsent_;
  std::array<iovec, 2 * replies_per_send> pieces_{};
  size_t piece_count_ = 0;
  u64 read_bytes_ = 0;  // of the replies that are not yet sent
  u64 written_bytes_ = 0;
  std::atomic<bool> closing_{false};
  std::thread thread_;
};

TcpDomain::TcpDomain(Account& account, std::string peer, u32 transfer_bytes, std::atomic<u64>& bad_messages)
    : account_(account),
      peer_(std::move(peer)),
      transfer_bytes_(transfer_bytes),
      bad_messages_(bad_messages),
      table_(posix::Mapping::anonymous(wire::max_grants * sizeof(std::span<u8>))) {}

fabric::Remote TcpDomain::expose(std::span<u8> memory) {
  const u32 key = grant_count_;
  if (key == wire::max_grants) posix::fail("a session can have at most ", wire::max_grants, " grants");
  grants()[key] = memory;
  grant_count_.store(key + 1, std::memory_order_release);
  return {0, key};
}

Binder& TcpDomain::open_chunks(Tenure* tenure) { return group_.emplace(*tenure, queue_pairs_); }

u8* TcpDomain::locate(u32 channel, const wire::Request& request) const {
  if (request.key >= grant_count_.load(std::memory_order_acquire))
    return group_ ? group_->locate(channel, request) : nullptr;
  const std::span<u8> grant = grants()[request.key];
  return fits_within(request.address, request.length, grant.size()) ? &grant[request.address] : nullptr;
}

std::unique_ptr<DataConnection> TcpDomain::serve(posix::Descriptor socket, u32 channel,
                                                 const wire::Block& answer) {
  return std::make_unique<Connection>(*this, std::move(socket), channel, answer);
}

}  // namespace farseal::memnode
