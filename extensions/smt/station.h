// An endpoint on a real socket and real clocks. One thread uses it at a time.
#pragma once

#include "extensions/smt/endpoint.h"
#include "extensions/smt/socket.h"

namespace farseal::smt {

class Station {
 public:
  // Throws.
  Station(const std::string& identity_file, const Url& local, const Settings& settings,
          bool may_coalesce = true);
  ~Station();

  // Takes the packets that have come. True if there were any.
  bool receive();
  // Sends what the calls since have queued.
  void flush();
  // Sleeps until a packet, a timer, the time's end or the other descriptor. False if a signal came.
  bool sleep(u64 longest_ns, int other = -1);
  // All three, until there is an event. Nothing if the time ends first, or a signal comes.
  std::optional<Event> await_event(u64 timeout_ns);

  // Before a call that comes after a pause.
  void read_clocks();
  u64 now_ns() const { return now_ns_; }
  // Throws unless the socket can reach it.
  Address address_of(const std::string& url) const;

  Credentials credentials;
  Socket socket;
  Endpoint endpoint;

 private:
  u64 now_ns_ = 0;
};

}  // namespace farseal::smt
