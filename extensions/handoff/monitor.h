// The trusted monitor of one compute node: it joins the authority, and hands regions to other monitors.
//
// A receiver owns a region from the moment that it accepts the commit, and the sender gives the region up
// only once it learns of that acceptance. Until the sender knows the outcome, it keeps the region read-only.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <set>

#include "extensions/handoff/authority.h"
#include "extensions/handoff/closure.h"

namespace farseal::handoff {

// Any thread may make any call, but only one call at a time may use a given region. Calls throw on failure.
class Monitor {
 public:
  struct Settings {
    std::string authority;
    std::string machine_file;
    std::string listen;  // empty for a node that only sends
    Measurement measurement;
  };

  struct Destination {
    std::string name;
    std::string url;
  };

  // Each region's pager gets these options.
  Monitor(const Settings& settings, const launch::Options& options);
  ~Monitor();

  u64 node_id() const { return pki::serial_of(*admission_.identity.certificate); }
  const char* url() const { return server_ ? server_->url().c_str() : ""; }

  // Returns a valid region or, if `bytes` is 0, a region that is waiting to receive.
  std::unique_ptr<Region> create(u64 bytes);
  void send(Region& region, const Destination& destination, Mode mode, bool may_lend);
  // Asks the receiver of a hand-off that is in doubt, and makes the region valid or invalid.
  void resolve(Region& region);
  // If a closure is rejected, the call replaces `region` with a new waiting region, and throws.
  void receive(std::unique_ptr<Region>& region, u64 patience_ns);

 private:
  struct Caller {
    SealedLink link;
    u64 number;
  };

  // The outcomes of one sender's hand-offs. No commit numbered `highest` or lower is accepted any more.
  struct History {
    u64 highest = 0;
    std::set<u64> accepted;
  };

  // A link kept for reuse after a successful hand-off, since the TLS handshake costs as much as all the rest.
  struct IdleLink {
    SealedLink link;
    posix::Deadline fresh;
  };

  SealedLink link_to(const std::string& url);
  void listen_again(SealedLink link);
  void answer(SealedLink link);
  bool take(Region& region, Caller& caller);
  void settle(Region& region, bool accepted);

  launch::KeptOptions options_;
  u64 patience_ns_;
  Admission admission_;
  pki::Trust trust_;
  std::atomic<u64> regions_made_{0};

  std::mutex numbering_;
  // One lock for each receiver, so that a receiver gets its hand-off numbers in order.
  std::map<u64, std::mutex> sending_to_;
  std::map<std::string, IdleLink> idle_links_;  // by URL
  std::atomic<u64> handoffs_{0};

  std::mutex mutex_;
  std::condition_variable called_;
  std::deque<Caller> callers_;
  std::map<u64, History> senders_;
  posix::Flag stopping_;
  std::list<std::future<void>> idle_listeners_;
  std::optional<Server> server_;
};

}  // namespace farseal::handoff
