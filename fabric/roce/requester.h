// The requesting half of a reliable-connected queue pair: READs and WRITEs, which take effect and finish in
// order whatever the network loses, repeats or reorders.
#pragma once

#include <atomic>

#include "fabric/roce/port.h"
#include "fabric/roce/retry_timer.h"

namespace farseal::roce {

struct Work {
  u64 id = 0;
  bool reading = true;
  u8* local = nullptr;  // in use until the work is finished or the requester has a fault
  u32 length = 0;
  u64 address = 0;
  u32 key = 0;
};

// What the two ends have agreed.
struct Path {
  Station peer;
  u32 own_queue_pair = 0;
  u32 peer_queue_pair = 0;
  u32 first_sequence = 0;
  u32 mtu = smallest_mtu;
  u32 most_reads = 1;  // that the responder can remember, to answer them again
};

class Requester {
 public:
  static constexpr size_t depth = 64;
  static constexpr u32 longest_work = 31 * smallest_mtu;
  // In packets, the responses to reads included. Each loss halves the window, and each success widens it.
  static constexpr u32 narrowest_window = 16;
  static constexpr u32 widest_window = 128;

  Requester(Sender& sender, const Path& path) : sender_(sender), path_(path) {}

  // Nothing leaves before flush() or advance().
  void start(const Work& work);
  // Sends what may be sent. Returns the time by which to call advance(), unless a packet comes first.
  u64 flush(u64 now_ns);
  // The same, after a retry if that is due. So receive all that has arrived first.
  u64 advance(u64 now_ns);
  // For a packet from the peer to this queue pair. Call advance() afterwards.
  void receive(const Packet& packet, u64 now_ns);
  // The id of the oldest work, if it is done.
  std::optional<u64> take_finished();
  // Whether there is finished work or a fault. Unlike the rest, any thread may ask at any time.
  bool has_news() const { return has_news_.load(std::memory_order_relaxed); }

  // With a fault it sends nothing, finishes nothing, and touches no work's memory.
  const char* fault() const { return fault_; }
  void break_with(const char* fault);

 private:
  // Packets are counted from 0 in 64 bits, and only the wire's numbers wrap. A read takes as many as its
  // response has.
  struct Request {
    Work work;
    u64 first = 0;
    u64 end = 0;
    u32 missing = 0;  // a bit for each packet of a read's response that has not come
    u64 fence = 0;    // so many requests must be done before this one is sent
    u64 sent_ns = 0;
  };

  Request& at(u64 serial) { return requests_[serial % depth]; }
  u64 fence_for(const Work& write);
  bool admit(Request& request, u64 now_ns);
  bool send_rest_of(const Request& request);
  bool send(Opcode opcode, u64 number, const Request& request, std::span<const u8> payload);
  u64 oldest_awaited();
  void receive_response(u64 number, std::span<const u8> payload, u64 now_ns);
  void receive_refusal(u64 number, Acknowledgement refusal, u64 now_ns);
  void note_executed(u64 end, u64 now_ns);
  void retire(u64 now_ns);
  void go_back_for(u64 number);
  void go_back();

  Sender& sender_;
  Path path_;
  std::array<Request, depth> requests_{};
  const char* fault_ = nullptr;
  std::atomic<bool> has_news_ = false;

  // Counts of requests: taken_ <= done_ <= cursor_ <= sent_ <= started_. A request counts as sent once the
  // window has let it in.
  u64 taken_ = 0;
  u64 done_ = 0;
  u64 cursor_ = 0;  // the next to send, perhaps again
  u64 sent_ = 0;
  u64 started_ = 0;
  u64 sent_once_from_ = 0;  // earlier ones may have been repeated, so their times say nothing

  // Numbers of packets.
  u64 executed_ = 0;  // the responder has carried out all before it
  u64 next_packet_ = 0;
  u64 sent_end_ = 0;
  u64 started_end_ = 0;
  u64 gone_back_for_ = never;

  u32 reads_in_flight_ = 0;
  u32 window_ = widest_window;
  bool is_paused_ = false;  // until the timer is due, since the responder was not ready
  RetryTimer timer_;
};

}  // namespace farseal::roce
