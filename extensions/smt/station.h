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

  // Processes the packets that have arrived. Returns whether there were any.
  bool receive();
  // Runs the endpoint's timers, and sends everything that is queued.
  void flush();
  // Sleeps until a packet arrives, a timer is due, `longest_ns` passes or the descriptor `other` is readable.
  // Returns false if a signal interrupted the sleep.
  bool sleep(u64 longest_ns, int other = -1);
  // Receives, flushes and sleeps until there is an event. Returns nothing after the timeout or a signal.
  std::optional<Event> await_event(u64 timeout_ns);

  // Updates the endpoint's time. Call it before using the endpoint after a pause.
  void read_clocks();
  u64 now_ns() const { return now_ns_; }
  // Throws unless the URL has the same scheme and address family as this station's socket.
  Address address_of(const std::string& url) const;

  Credentials credentials;
  Socket socket;
  Endpoint endpoint;

 private:
  u64 now_ns_ = 0;
};

}  // namespace farseal::smt
