// Carries TCP connections over SMT, whatever their protocol. Each connection has up to two RPCs outstanding:
// a write, and a read that waits for data.
#pragma once

#include <poll.h>

#include "base/posix/socket.h"
#include "extensions/smt/station.h"

namespace farseal::smt::proxy {

// A request is a Verb, the connection's number in eight bytes, and for a write its data.
enum class Verb : u8 { open = 1, write, shut, read, close, abort };
// A response is an Outcome, followed by a read's data or a failure's reason.
enum class Outcome : u8 { done = 1, ended, failed };
inline constexpr size_t most_bytes_at_once = 256 * kib;

// run_entrance and run_exit each run until the descriptor `stop` is readable.

// Accepts TCP connections. `connect` is called to start a session whenever a connection finds none.
void run_entrance(Station& station, int listener, const std::function<u64()>& connect, int stop);
void run_exit(Station& station, const std::vector<posix::SocketAddress>& target, int stop);

// Sends what is queued, and waits for the station or the descriptors in `watched`, whose first must be
// `stop`. Returns false once `stop` is readable.
bool await_work(Station& station, std::vector<pollfd>& watched);
// Returns nothing if no bytes have arrived, and an empty vector at the stream's end. Throws after an error.
std::optional<Bytes> read_some(int socket);
// Removes from `bytes` what it sends. Returns false after an error.
bool write_some(int socket, Bytes& bytes);
// Makes close() send a reset, so that the TCP peer does not mistake a broken stream for a complete one.
void reset_on_close(int socket);

}  // namespace farseal::smt::proxy
