// The Rust in stack/: smoltcp's TCP and DHCP. Every call needs the network's lock.
//
// smoltcp would visit all its sockets for each packet. So it is shown one socket at a time, and bare IP
// packets that are known to be that socket's. A socket's buffers outlive it.
#pragma once

#include "unikernel/net/addresses.h"

namespace farseal::kernel::smoltcp {

struct Stack;
struct Handle;
struct Dhcp;

struct Bytes {
  const u8* data;
  size_t size;
};
inline Bytes lend(std::span<const u8> bytes) { return {bytes.data(), bytes.size()}; }

enum class Phase : u8 { listening, opening, open, time_wait, closed };

struct TcpStatus {
  Phase phase;
  bool peer_has_finished;  // a closed socket tells only once its bytes have been read
  bool has_more_to_say;
  size_t received;
  size_t unacknowledged;
};

// Times of 0 turn keep-alives off, and a hop limit of 0 is the usual one.
struct Tuning {
  u32 probe_s;
  u32 give_up_s;
  u8 hop_limit;
  bool no_delay;
};

Stack* stack();

extern "C" {

Stack* smoltcp_create(u64 seed);

Dhcp* smoltcp_dhcp_create(const u8* mac, u64 seed);
// The frame may be empty. Returns when to call it again.
u64 smoltcp_dhcp_poll(Dhcp*, Bytes frame, u64 now_ns);
// False if nothing has changed.
bool smoltcp_dhcp_take_lease(Dhcp*, Addressing* lease);
// For renewals.
void smoltcp_dhcp_set_address(Dhcp*, const Addressing* own);

Handle* smoltcp_tcp_create(Bytes incoming, Bytes outgoing, const IpEndpoint* local);
void smoltcp_tcp_destroy(Handle*);
// A failure leaves the socket closed.
void smoltcp_tcp_listen(Handle*);
void smoltcp_tcp_connect(Stack*, Handle*, const IpEndpoint* remote);
void smoltcp_tcp_tune(Handle*, Tuning);
TcpStatus smoltcp_tcp_status(Handle*);
// With a null socket, the packet is answered with a reset.
void smoltcp_tcp_receive(Stack*, Handle*, Bytes packet, u64 now_ns);
// Returns when to call it again.
u64 smoltcp_tcp_transmit(Stack*, Handle*, u64 now_ns);
size_t smoltcp_tcp_send(Handle*, Bytes);
size_t smoltcp_tcp_peek(Handle*, Bytes destination);
void smoltcp_tcp_consume(Handle*, size_t count);
void smoltcp_tcp_finish(Handle*);
void smoltcp_tcp_reset(Handle*);
}

}  // namespace farseal::kernel::smoltcp
