#include "unikernel/net/node_link.h"

#include "fabric/extent_size.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/paging.h"
#include "unikernel/net/node_chunks.h"
#include "unikernel/net/stack.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr size_t buffer_bytes = 256 * kib;
constexpr u64 tell_of_wait_after_ns = ns_per_second;

NodeSession* session;
NodeChunks* chunks;
constinit Text name;
u32 long_waits;  // the channels that are in one

u64 timeout_ns() { return shared_block().options.number("timeout"); }

Text explain_failure() {
  if (session->is_hopeless()) return Text("memory node ", name, " cannot be used", session->trouble());
  return Text("memory node ", name, " has been silent for ", timeout_ns() / ns_per_millisecond,
              " ms (timeout=)", session->trouble());
}

// One data connection. If it breaks, whatever is outstanding is sent again on the next.
class Channel final : public fabric::QueuePair {
 public:
  Channel(u32 number, size_t depth)
      : line_(*session, number, buffer_bytes),
        requests_(static_cast<fabric::WorkRequest*>(
                      kernel_platform().allocate_table(depth * sizeof(fabric::WorkRequest))),
                  depth) {}

  bool post(std::span<const fabric::WorkRequest> chain) override {
    if (chain.size() > requests_.size() - (posted_ - finished_)) return false;
    const bool was_idle = posted_ == finished_;
    if (was_idle) silent_ns_ = last_look_ns_ = 0;
    for (const fabric::WorkRequest& request : chain) requests_[posted_++ % requests_.size()] = request;
    if (was_idle) flush();
    return true;
  }

  void flush() override {
    const NetworkLocked locked;
    if (line_.is_open()) send_requests();
  }

  std::optional<fabric::Completion> poll() override {
    if (posted_ == finished_) return std::nullopt;
    poll_network();
    const NetworkLocked locked;
    const fabric::WorkRequest& oldest = requests_[finished_ % requests_.size()];
    const u64 id = oldest.id;
    if (oldest.opcode == fabric::Opcode::release) {
      chunks->release(oldest.remote);
      ++finished_;
      return fabric::Completion{id, fabric::Status::success};
    }
    chunks->advance();
    if (line_.open()) send_requests();
    if (line_.is_open() && receive_reply(oldest)) {
      silent_ns_ = 0;
      if (std::exchange(waits_long_, false) && --long_waits == 0)
        report(Text("no longer waiting for memory node ", name));
      session->forget_trouble();
      return fabric::Completion{id, fabric::Status::success};
    }
    if (!session->is_hopeless() && !has_waited_too_long()) {
      if (silent_ns_ > tell_of_wait_after_ns && !std::exchange(waits_long_, true) && long_waits++ == 0) {
        report(Text("warning: waiting up to ", timeout_ns() / ns_per_millisecond,
                    " ms (timeout=) for memory node ", name,
                    session->trouble().empty() ? Text(": it does not answer") : session->trouble()));
      }
      return std::nullopt;
    }
    failure_ = explain_failure();
    return fabric::Completion{id, fabric::Status::no_copy};
  }

  const char* failure() const override { return failure_.c_str(); }
  std::optional<fabric::ContextId> create_context() override { return std::nullopt; }
  bool context_saw_intact_page(fabric::ContextId /*context*/) override { return false; }

 private:
  void send_requests() {
    const u32 before = line_.outstanding();
    for (u64 next = finished_ + before; next != posted_; ++next) {
      const fabric::WorkRequest& request = requests_[next % requests_.size()];
      if (request.opcode == fabric::Opcode::release) break;
      const bool writing = request.opcode == fabric::Opcode::write;
      const std::optional<NodeChunks::Place> place = chunks->locate(request.remote);
      if (!place || !line_.send({writing ? wire::Operation::write : wire::Operation::read, 0,
                                 wire::key_on_channel(place->key, line_.channel()),
                                 static_cast<u32>(request.length), place->address},
                                {direct(request.local), writing ? request.length : 0})) {
        break;
      }
    }
    if (line_.outstanding() != before) pump_network();
  }

  bool receive_reply(const fabric::WorkRequest& request) {
    if (!line_.receive({direct(request.local), request.opcode == fabric::Opcode::read ? request.length : 0}))
      return false;
    // The window may have closed, with nothing else to reopen it.
    if (++finished_ % 16 == 0) pump_network();
    return true;
  }

  // Time in which nobody polled does not count.
  bool has_waited_too_long() {
    constexpr u64 longest_gap_ns = 100 * ns_per_millisecond;
    const u64 now = monotonic_ns();
    if (last_look_ns_ != 0) silent_ns_ += std::min(elapsed(last_look_ns_, now), longest_gap_ns);
    last_look_ns_ = now;
    return silent_ns_ > timeout_ns();
  }

  NodeLine line_;
  std::span<fabric::WorkRequest> requests_;
  u64 posted_ = 0;
  u64 finished_ = 0;
  u64 silent_ns_ = 0;
  u64 last_look_ns_ = 0;
  bool waits_long_ = false;
  Text failure_;
};

class NodeLink final : public fabric::Link {
 public:
  fabric::QueuePair* create_queue_pair(size_t work_requests) override {
    return channels_ < most_queue_pairs() ? &kernel_platform().construct<Channel>(channels_++, work_requests)
                                          : nullptr;
  }
  size_t most_queue_pairs() const override { return fabric::paging_channels(core_count()); }
  const char* node_name() const override { return name.c_str(); }
  u64 node_bytes() const override { return most_bytes; }
  bool watches_its_nodes() const override { return true; }
  bool takes_extents_back() const override { return true; }

  u64 most_bytes = 0;

 private:
  u32 channels_ = 0;
};

constinit NodeLink link;

}  // namespace

fabric::Link& connect_to_node(const NodeSettings& settings, const launch::Options& options) {
  // A card's link may take seconds to come up, and a switch more to forward.
  const u64 patience_ns = std::max(options.number("timeout"), cpu_is_emulated() ? 0 : 45 * ns_per_second);
  const NetworkLocked locked;
  name = Text("tcp://", describe(settings.address));
  session = &kernel_platform().construct<NodeSession>(kernel_platform(), settings, timeout_ns());
  chunks = &kernel_platform().construct<NodeChunks>(kernel_platform(), *session);
  const u64 deadline = monotonic_ns() + patience_ns;
  for (u64 turns = 0; !session->is_ready(); ++turns) {
    pump_network();
    session->advance();
    if (session->is_hopeless() || monotonic_ns() > deadline) {
      stop(Text("memory node ", name, " cannot be used",
                session->trouble().empty() ? Text(": it does not answer") : session->trouble()));
    }
    spin(turns);
  }
  link.most_bytes = options.is_given("memnode-size") ? options.number("memnode-size") : ~u64{0};
  shared_block().far_bytes = std::min(link.most_bytes, session->available_bytes());
  shared_block().status.counters.memory_nodes.set(1);
  return link;
}

void keep_node() {
  if (session == nullptr) return;
  const NetworkLocked locked;
  chunks->advance();
}

void leave_node() {
  if (session != nullptr) session->leave();
}

}  // namespace farseal::kernel
