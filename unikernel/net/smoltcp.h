// The Rust in stack/. Every call needs the network's lock. A socket's buffers outlive it.
#pragma once

#include "unikernel/net/addresses.h"

namespace farseal::kernel::smoltcp {

struct Stack;
struct Handle;

struct Bytes {
  const u8* data;
  size_t size;
};
inline Bytes lend(std::span<const u8> bytes) { return {bytes.data(), bytes.size()}; }

enum class Phase : u8 { listening, opening, open, time_wait, closed };

struct TcpStatus {
  Phase phase;
  bool peer_has_finished;  // a closed socket tells only once its bytes have been read
  size_t received;
  size_t unacknowledged;
  Endpoint local;  // zeros once it has nothing more to say
  Endpoint remote;
};

struct UdpStatus {
  size_t received;
  size_t unsent;
};

Stack* stack();

extern "C" {

Stack* smoltcp_create(const u8* mac, u64 seed);
// Besides the loopback address. It forgets its neighbours.
void smoltcp_set_address(Stack*, const Addressing* own);
void smoltcp_start_dhcp(Stack*);
// False if nothing has changed.
bool smoltcp_take_lease(Stack*, Addressing* lease);
void smoltcp_receive(Stack*, Bytes frame, u64 now_ns);
// Returns when to call it again.
u64 smoltcp_transmit(Stack*, u64 now_ns);
void smoltcp_destroy(Stack*, Handle*);

Handle* smoltcp_tcp_create(Stack*, Bytes incoming, Bytes outgoing);
bool smoltcp_tcp_listen(Stack*, Handle*, Endpoint local);
bool smoltcp_tcp_connect(Stack*, Handle*, Endpoint local, Endpoint remote);
// Times of 0 turn keep-alives off.
void smoltcp_tcp_tune(Stack*, Handle*, bool no_delay, u32 probe_s, u32 give_up_s);
// NOLINTNEXTLINE(clang-diagnostic-return-type-c-linkage): default values change no layout
TcpStatus smoltcp_tcp_status(Stack*, Handle*);
size_t smoltcp_tcp_send(Stack*, Handle*, Bytes);
// As smoltcp_transmit(), for that socket alone.
u64 smoltcp_tcp_transmit(Stack*, Handle*, u64 now_ns);
size_t smoltcp_tcp_peek(Stack*, Handle*, Bytes destination);
void smoltcp_tcp_consume(Stack*, Handle*, size_t count);
void smoltcp_tcp_finish(Stack*, Handle*);
void smoltcp_tcp_reset(Stack*, Handle*);

Handle* smoltcp_udp_create(Stack*, Bytes incoming, Bytes outgoing);
// It empties both queues.
bool smoltcp_udp_bind(Stack*, Handle*, Endpoint local);
UdpStatus smoltcp_udp_status(Stack*, Handle*);
bool smoltcp_udp_send(Stack*, Handle*, Bytes, Endpoint remote);
bool smoltcp_udp_peek(Stack*, Handle*, Bytes* datagram, Endpoint* sender);
bool smoltcp_udp_pop(Stack*, Handle*);
}

}  // namespace farseal::kernel::smoltcp
