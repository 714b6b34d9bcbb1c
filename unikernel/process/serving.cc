#include "unikernel/process/serving.h"

#include "adios/dispatcher.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/net/udp_port.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

constexpr size_t port_buffer_bytes = 512 * kib;

// A request's tag is its sender's address.
class RequestPort {
 public:
  explicit RequestPort(u16 number) : number_(number) {}

  void open() {
    const NetworkLocked locked;
    if (!claim_.take(Protocol::udp, {0, number_}))
      stop(Text("cannot serve on UDP port ", number_, ": it is in use"));
    port_.capacity_bytes = port_buffer_bytes;
    port_.open(claim_);
    if (!has_launcher()) report(Text("listening on udp://", describe({own_address().address, number_})));
    is_open_.store(true, std::memory_order_release);
  }

  void poll() {
    if (!is_open_.load(std::memory_order_acquire) || (seen_ == network_activity() && replies.empty())) return;
    if (!network_lock.try_lock()) return;
    if (send_replies()) pump_network();
    seen_ = network_activity();
    while (const UdpPort::Datagram* datagram = port_.peek()) {
      if (!requests.push(datagram->bytes.bytes(),
                         u64{datagram->header.source.as_v4()} << 16 | datagram->senders_port))
        shared_block().status.counters.shed.add();
      port_.pop();
    }
    network_lock.unlock();
  }

  fabric::PacketRing requests;
  fabric::PacketRing replies;

 private:
  // One that finds no room is lost, as it might be on the wire.
  bool send_replies() {
    if (replies.empty()) return false;
    while (const std::optional<fabric::PacketHeader> header = replies.pop(passing_.data)) {
      const IpAddress client = IpAddress::v4(header->tag >> 16);
      port_.send({{}, client}, static_cast<u16>(header->tag), std::span(passing_.data).first(header->size));
    }
    return true;
  }

  u16 number_;
  std::atomic<bool> is_open_{false};
  std::atomic<u64> seen_{0};
  PortClaim claim_;
  UdpPort port_;
  adios::Packet passing_;
};

constinit Late<adios::Dispatcher> dispatcher;
std::array<adios::Mailbox*, max_cores> mailboxes;
RequestPort* request_port;
u64 threads_joined;

template <typename T, typename... Arguments>
T* make(Arguments&&... arguments) {
  return new (allocate_pages(sizeof(T) / page_bytes + 1)) T(std::forward<Arguments>(arguments)...);
}

}  // namespace

void start_serving(u16 port) {
  launch::SharedBlock& block = shared_block();
  if (has_nic()) request_port = make<RequestPort>(port);
  const adios::Dispatcher::Queues queues =
      has_nic() ? adios::Dispatcher::Queues{request_port->requests, request_port->replies,
                                            block.status.finish_requested}
                : block.packet_queues();
  dispatcher.construct(kernel_platform(), queues, block.options.number("shed-after"), block.status.counters);
  for (size_t core = 0; core < block.options.number("workers"); ++core)
    mailboxes[core] = make<adios::Mailbox>(scheduler_of(core), *dispatcher);
}

adios::Mailbox* mailbox_of(size_t core) { return mailboxes[core]; }

void join_workers() {
  const KernelLocked locked;
  Thread& thread = current_thread();
  if (threads_joined == 0 && request_port != nullptr) request_port->open();
  thread.is_serving = true;
  thread.allowed_cores = u64{1} << threads_joined++ % shared_block().options.number("workers");
  move_if_not_allowed();
  shared_block().status.serving.store(1, std::memory_order_relaxed);
}

void poll_request_port() {
  if (request_port != nullptr) request_port->poll();
}

}  // namespace farseal::kernel
