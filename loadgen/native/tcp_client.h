// One sending thread's connections to a server. They outlast a run, as do the replies that are still due.
#pragma once

#include <deque>
#include <vector>

#include "base/posix/socket.h"
#include "loadgen/native/stream_protocol.h"

namespace farseal::loadgen {

// Any call throws if the server has gone, or its protocol does.
class TcpClient {
 public:
  struct Answer {
    Conversation::Verdict verdict;
    u64 arrived_ns;  // when the kernel had the reply, on CLOCK_MONOTONIC
  };

  // Connects to the peer of `connected`, which stays the caller's. A connection that closes is opened again
  // when it is next needed. A server's idle timeout may cross a request, so what was sent on a connection
  // that had long been idle is sent once more if that closes without a word.
  TcpClient(int connected, size_t connections, StreamProtocol& protocol);

  // Takes the connection that has been idle longest, or else pipelines on one with no more than its share of
  // the open requests. Returns false if none has room.
  bool ask(const apps::Request& request, u64 now_ns);
  void flush();
  void collect();
  std::optional<Answer> next_answer();

  // Works for up to `timeout_ms` on what is open, and drops the answers. Returns how many requests still are.
  size_t drain(int timeout_ms);
  // Ends the connections. Returns whether the server has closed them too, and so will act on nothing more.
  bool hang_up(int timeout_ms);

  bool has_unsent() const { return !unsent_.empty(); }
  int descriptor() const { return events_.get(); }

 private:
  struct Connection {
    posix::Descriptor socket;
    std::unique_ptr<Conversation> conversation;
    std::string output;
    std::string input;       // the start of a reply whose end has yet to come
    std::string unheard;     // all that was asked after a long rest, until the server says anything
    u64 rests_since_ns = 0;  // 0 while the greeting is unanswered
    size_t open_requests = 0;
    bool is_in_unsent = false;
  };

  void open(Connection& connection);
  void unwatch(Connection& connection);
  void close(Connection& connection);
  Connection* choose();
  void note_output(Connection& connection);
  bool write(Connection& connection);
  void read(Connection& connection);
  void answer(Connection& connection, const Conversation::Verdict& verdict, u64 arrived_ns);
  void end(Connection& connection, int error);

  StreamProtocol& protocol_;
  const size_t depth_;
  const posix::SocketAddress peer_;
  posix::Descriptor events_;
  std::vector<Connection> connections_;
  std::deque<Connection*> idle_;  // exactly those with no open request
  std::vector<Connection*> unsent_;
  size_t open_requests_ = 0;
  size_t turn_ = 0;
  std::deque<Answer> answers_;
  std::vector<char> buffer_;
};

}  // namespace farseal::loadgen
