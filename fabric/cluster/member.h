// One memory node, as its tenant sees it. A thread of its own does everything that blocks: the session,
// heartbeats, chunks and new data connections.
#pragma once

#include <condition_variable>
#include <thread>

#include "fabric/cluster/free_rooms.h"
#include "fabric/cluster/port.h"
#include "fabric/cluster/shared_state.h"

namespace farseal::fabric {

// From best to worst.
enum class Reach : u8 {
  up,
  awaited,  // its connection is being made again, which usually takes a moment
  slow,     // other copies stand in for it, but it is used if there is none
  absent,   // other copies stand in for it, but it is waited for if there is none
  overdue,  // silent for as long as any node is waited for, or known to have lost the memory
};

class Member {
 public:
  enum class Supply : u8 { ready, coming, late, none };

  Member(SharedState& shared, u8 number, const NodeAddress& address);
  ~Member();  // once `channels_unused` is raised

  // These are safe on the fault path.

  // Odd while it is connected. A new control connection closes all data connections before it, so nothing
  // sent in one generation lands in a later one.
  u32 generation() const { return generation_.load(std::memory_order_acquire); }
  bool is_connected() const { return generation() % 2 == 1; }
  // The generation, but even as soon as a new one has been asked for.
  u32 open_generation() const { return wants_new_generation_ ? 0 : generation(); }
  bool has_lost(const Copy& copy) const { return copy.generation < session_start_.load(); }
  Reach reach() const;
  Reach reach(const Copy& copy) const { return has_lost(copy) ? Reach::overdue : reach(); }
  // How long a connection may be silent before it is replaced, if earlier ones have been for `waited_ns`.
  u64 connection_timeout_ns(u64 waited_ns) const;
  // Null until it has been opened. Its generation may be an old one. Others than its user may ask for it.
  Port* port(size_t index);
  // The start of the copy, for a port that is ready and reaches it. Nothing while its window is being bound.
  std::optional<Remote> locate(size_t index, const Copy& copy);
  void give_up_port(size_t index);
  // For a node that answers heartbeats but not transfers: it counts as overdue for a time.
  void shun(const char* reason);
  // It has returned a bad page.
  void note_bad_page();
  // Has the rebuilder check all its copies.
  void doubt_all_copies();
  // A transfer has waited long for it, and no other node can help.
  void note_awaited() { awaited_ns_ = shared_.now_ns(); }
  // For this tick, it has held up a transfer that another node could have finished.
  void note_lag();
  // Until its heartbeats have been prompt for a time.
  void call_slow();
  bool answers_promptly() const;
  // Its answers take much longer than another node's, so it is read last but still written.
  bool is_distant() const { return is_distant_; }
  // Makes a copy stale or behind, as of this generation.
  void retire(Copy& copy, Copy::State state = Copy::State::stale) const;
  Text name() const;
  // "memory node NAME", and what is wrong with it or with that copy.
  Text explain(const Copy* copy = nullptr) const;

  // These are not.

  // Asks for so many rooms if there is none.
  Supply supply(u64 wanted = 1);
  // Has the node free the chunks that hold no copy, except for `kept` of them.
  void trim(u64 kept);
  // Has the thread do that, and waits. False if the node is out of reach, has no chunks, or the errand
  // throws.
  using Errand = std::function<void(Allocator&, const posix::Deadline&)>;
  bool run_errand(const Errand& errand);
  FreeRooms& free_rooms() { return free_rooms_; }
  void start_new_generation();
  bool is_draining() const { return draining_; }
  bool is_distrusted() const { return distrusted_; }
  // Counts the times that bad pages were found on it.
  u64 bad_pages() const { return bad_pages_; }
  bool take_doubts() { return has_doubts_.exchange(false); }
  // A later message may have to blame it, so its place never becomes another node's.
  void keep_name() { keeps_name_ = true; }
  u64 awaited_ns() const { return awaited_ns_; }
  // The least of the last few heartbeats', or 0 until there have been so many.
  u64 usual_round_trip_ns() const { return usual_round_trip_ns_; }
  void set_distant(bool distant) { is_distant_ = distant; }
  bool has_tried() const { return tried_; }
  bool has_answered() const { return answered_; }
  // Its last answer turned us away, which no outage would do.
  bool is_refusing() const { return refusing_; }
  // It has never joined, but is still worth waiting for.
  bool is_expected() const { return !has_joined() && listed_ && !refusing_ && reach() != Reach::overdue; }
  u8 number() const { return number_; }
  // Orders the members by when they took their identities.
  u64 arrival() const { return arrival_; }
  bool has_joined() const { return identity_ != 0; }
  u64 identity() const { return identity_; }
  bool offloads() const { return offloads_; }
  u64 available_bytes() const { return available_bytes_; }

  // One that is not listed is not joined again, and once it holds nothing its place can be another node's.
  void set_listed(bool listed) { listed_ = listed; }
  bool is_listed() const { return listed_; }
  bool try_reassign(const NodeAddress& address);

 private:
  void run();
  void connect();
  void serve();
  wire::Ping drain_report() const;
  void heartbeat();
  void open_ports();
  void hear() { heard_ns_ = shared_.now_ns(); }
  void disconnect(const char* trouble);
  bool end_session(const char* why, bool if_unused);
  void rest_between_attempts();
  void set_trouble(Text& field, const char* text);
  posix::Deadline deadline() const;
  u64 heartbeat_ns() const;
  Dial dial(u32 index, const posix::Deadline& in_time);
  Transport::Capabilities capabilities() const;
  std::unique_ptr<Channel> connect_channel(u32 index, const posix::Deadline& in_time);

  // member_speed.cc
  void note_round_trip(u64 round_trip_ns);
  void clear_slowness();

  // member_supply.cc
  void open_allocator(const posix::Deadline& in_time);
  wire::Shortage acquire(u64 count);
  void fetch_rooms();
  void free_surplus();
  bool settle_doubts();
  void do_errand();
  void fetch_key(u32 index, wire::Handle handle);
  void fetch_wanted_keys();
  Remote scratch_on(u32 channel);

  SharedState& shared_;
  u8 number_;

  std::atomic<u32> generation_{0};
  std::atomic<u32> session_start_{0};
  std::atomic<u64> heard_ns_;
  std::atomic<u32> failed_attempts_{0};
  std::atomic<u64> shunned_until_ns_{0};
  std::atomic<u32> times_shunned_{0};
  std::atomic<bool> wants_new_generation_{false};
  std::atomic<bool> distrusted_{false};
  std::atomic<u64> bad_pages_{0};
  std::atomic<bool> has_doubts_{false};
  std::atomic<bool> keeps_name_{false};
  std::atomic<u64> awaited_ns_{0};
  std::atomic<bool> draining_{false};
  std::atomic<bool> listed_{true};
  std::atomic<bool> tried_{false};
  std::atomic<bool> answered_{false};
  std::atomic<bool> refusing_{false};
  std::atomic<u64> arrival_{0};
  std::atomic<bool> offloads_{false};
  std::atomic<u64> identity_{0};
  std::atomic<u64> available_bytes_{0};
  std::atomic<u64> wants_rooms_since_ns_{0};
  std::atomic<wire::Shortage> shortage_{wire::Shortage::none};
  std::atomic<u64> waits_at_shortage_{0};
  std::atomic<u64> wanted_rooms_{0};
  std::atomic<bool> wants_trim_{false};
  std::atomic<u64> kept_rooms_{0};
  std::array<Port, most_paging_channels> ports_;
  FreeRooms free_rooms_;

  std::atomic<bool> is_slow_{false};
  std::atomic<bool> is_distant_{false};
  std::atomic<u32> times_slow_{0};
  std::atomic<u64> late_ns_{0};  // when it was last seen to be slow
  std::atomic<u64> lag_noted_ns_{0};
  std::atomic<u64> lag_forgotten_ns_{0};
  std::atomic<u64> last_round_trip_ns_{0};
  std::atomic<u64> usual_round_trip_ns_{0};
  std::array<u64, 8> round_trips_ns_{};
  u64 heartbeats_ = 0;
  u64 beat_ns_ = 0;

  mutable SpinLock text_lock_;
  Text name_;
  Text trouble_{"no answer yet"};
  Text shun_reason_;
  Text loss_;

  std::mutex errand_mutex_;  // held while one is being done
  std::condition_variable errand_taken_;
  const Errand* errand_ = nullptr;
  bool errand_succeeded_ = false;

  std::mutex assignment_;  // held by the thread except while it is vacant
  std::optional<Session> session_;
  std::optional<Allocator> allocator_;  // if the session has chunks
  std::optional<Room> scratch_;
  bool verified_ = false;  // a data connection of this session has worked
  posix::Flag wake_;
  std::thread thread_;
};

}  // namespace farseal::fabric
