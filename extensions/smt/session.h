// What each end keeps of a session, and what its messages hold ahead of the application's bytes.
#pragma once

#include <bitset>
#include <deque>

#include "extensions/smt/records.h"
#include "extensions/smt/tls_handshake.h"
#include "extensions/smt/zero_rtt.h"

namespace farseal::smt {

// The first byte of a client's first message.
enum class Opening : u8 { tls = 1, zero_rtt, ticket };
// The first byte of each of the server's handshake answers. After `refused` comes the reason, as text.
enum class Verdict : u8 { accepted = 1, refused };

// A client's first message is padded to about its answer's size, so a forged source address amplifies little.
inline constexpr size_t opening_bytes = 1200;

inline constexpr u8 fewest_id_bits = 8;
inline constexpr u8 most_id_bits = 18;  // at most 2^24.2 records, which is within AES-GCM's limit for TLS
inline constexpr size_t most_receipts = 128;

// Sealed ahead of each message's body. It holds the body's length, which reveals records cut off the end.
struct Preface {
  std::vector<u64> receipts;  // the RPCs whose responses the server may forget
  bool is_notice = false;
  bool closes = false;

  Bytes write(u64 id, size_t body_bytes) const;
  // Returns the preface's size, or nothing if the body's length is not the one that the preface states.
  std::optional<size_t> read(u64 id, std::span<const u8> content);
};

class ReplayWindow {
 public:
  bool has_seen(u64 id) const {
    return id <= highest_ && (highest_ - id >= id_window || seen_[id % id_window]);
  }
  void accept(u64 id);

 private:
  u64 highest_ = 0;
  std::bitset<id_window> seen_;
};

struct Session {
  void install(const TrafficSecrets& secrets, bool at_server);

  Address peer{};
  u8 id_bits = most_id_bits;
  Bytes context;  // the session's number and its opening, which the keys depend on
  std::string peer_name;
  std::optional<TlsHandshake> handshake;
  std::optional<KeyLine> early;
  std::optional<KeyLine> sending;
  std::optional<KeyLine> receiving;
  u64 active_ns = 0;
};

struct ServerSession : Session {
  ReplayWindow window;
  u64 opened_ns = 0;
};

struct ClientSession : Session {
  u64 next_id() const { return lowest_id + is_open.size(); }
  bool has_free_id() const { return is_open.size() < id_window - 1; }
  u64 take_id();
  // Marks the id as no longer open. Returns false if it was not open.
  bool finish(u64 id);

  std::string server_name;
  std::optional<EarlyHello> hello;
  bool wants_ticket = false;
  bool was_resumed = false;

  u64 lowest_id = first_sealed_id;
  std::deque<bool> is_open;
  // RPCs that the server has accepted but not answered, with their responses' keys. They no longer count in
  // `is_open`, so they do not hold back the window of ids.
  std::map<u64, std::shared_ptr<RecordKey>> lingering;
  std::vector<u64> receipts;
  std::vector<std::pair<u64, Bytes>> awaiting_keys;
};

}  // namespace farseal::smt
