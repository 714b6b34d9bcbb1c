// Records in a key-value server: what Redis's and memcached's protocols have in common.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "apps/record_value.h"
#include "loadgen/native/record_history.h"
#include "loadgen/native/stream_protocol.h"

namespace farseal::loadgen {

// farseal_loadgen/stores/session.py has the same layout.
struct StoreSettings {
  RecordHistory* history;
  const char* key_prefix;  // a key is this and the record's index, with zeros between, in apps::key_bytes
  const char* index_key;   // of the sorted set that scans use, or null if there are none
  const char* password;    // or null
  u64 seed;
  u64 value_bytes;
  u64 depth;
};

// It serves all the sending threads, and keeps what their conversations find.
class Store : public StreamProtocol {
 public:
  using Key = std::array<char, apps::key_bytes>;

  explicit Store(const StoreSettings& settings);

  size_t depth() const override { return depth_; }

  Key key_of(u64 index) const;
  std::optional<u64> index_of(std::string_view key) const;

  void note_wrong(const std::string& what);
  u64 wrong_replies() const { return wrong_replies_; }
  const char* first_wrong() const;  // or null
  // Ends the run, because of what the server has said.
  [[noreturn]] void give_up(std::string_view why, std::string_view said);
  bool has_given_up() const { return has_given_up_; }

  RecordHistory& history;
  const apps::RecordValues values;
  const std::string index_key;
  const std::string password;

 private:
  const std::string key_prefix_;
  const size_t depth_;
  mutable std::mutex mutex_;
  std::string first_wrong_;
  std::atomic<u64> wrong_replies_ = 0;
  std::atomic<bool> has_given_up_ = false;
};

// Decides what to send and judges what comes back. A subclass has the words.
class StoreConversation : public Conversation {
 public:
  explicit StoreConversation(Store& store) : store_(store) {}

  void ask(const apps::Request& request, std::string& output) override;

 protected:
  enum class Step : u8 { password, get, set, add_to_index, range, scanned_values };

  // A command whose reply is due. The server answers a connection's commands in order.
  struct Awaited {
    apps::Header request{};
    Step step;
    bool is_right = true;  // so far
    u64 index = 0;
    u64 version = 0;
    RecordHistory::Read read{};
  };

  virtual void write_get(const Store::Key& key, std::string& output) const = 0;
  // Calls write_value() for the value.
  virtual void write_set(const Awaited& set, std::string& output) const = 0;

  void write_value(const Awaited& set, std::string& output) const;
  // The first line of the input without its CRLF, once that has come.
  std::optional<std::string_view> line_of(std::string_view input) const;
  // A length or a count that the server has sent in that line.
  size_t amount_of(std::string_view digits, std::string_view line) const;
  [[noreturn]] void reject(std::string_view line) const;

  // These judge the reply to the oldest command, which is then no longer awaited.
  std::optional<Verdict> got(std::optional<std::string_view> value, std::string& output);
  Verdict stored();
  Verdict finish();
  // Makes the oldest command's request a wrong one.
  void find_wrong(std::string_view what, u64 index);

  Store& store_;
  std::deque<Awaited> awaited_;

 private:
  void ask_set(Awaited set, std::string& output);
};

inline std::string_view text_of(const Store::Key& key) { return {key.data(), key.size()}; }

inline std::span<const u8> bytes_of_text(std::string_view text) {
  return {reinterpret_cast<const u8*>(text.data()), text.size()};
}

}  // namespace farseal::loadgen
