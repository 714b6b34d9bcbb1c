// Carries TCP connections over SMT, whatever their protocol. Each has a write and a long read outstanding, as
// two RPCs.
#pragma once

#include <poll.h>

#include "base/posix/socket.h"
#include "extensions/smt/station.h"

namespace farseal::smt::proxy {

// A request is one of these, eight bytes for the connection's number, and a write's bytes.
enum class Verb : u8 { open = 1, write, shut, read, close, abort };
// A response is one of these, and then a read's bytes or the reason.
enum class Outcome : u8 { done = 1, ended, failed };
inline constexpr size_t most_bytes_at_once = 256 * kib;

// Each runs until `stop` is readable.

// Accepts TCP connections. `connect` starts a session, at first and after each one's end.
void run_entrance(Station& station, int listener, const std::function<u64()>& connect, int stop);
void run_exit(Station& station, const std::vector<posix::SocketAddress>& target, int stop);

// Sends what is queued, and waits for the station or those others, of which the first is `stop`. False once
// that is readable.
bool await_work(Station& station, std::vector<pollfd>& watched);
// Nothing if there are none yet, and empty at the end. Throws after an error.
std::optional<Bytes> read_some(int socket);
// Takes what it sends out of `bytes`. False after an error.
bool write_some(int socket, Bytes& bytes);
// So that its peer does not take a broken stream for a whole one.
void reset_on_close(int socket);

}  // namespace farseal::smt::proxy
