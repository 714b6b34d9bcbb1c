// YCSB's requests for the rocksdb application: gives writes their values, and judges replies by the history.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "apps/record_value.h"
#include "loadgen/native/record_history.h"
#include "loadgen/native/translator.h"

namespace farseal::loadgen {

// One for each lane. The lanes share the history.
class RocksDbTranslator final : public Translator {
 public:
  RocksDbTranslator(RecordHistory& history, u64 seed, size_t value_bytes);

  std::optional<u64> send(std::span<const u8> request, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

  // What was wrong with the first wrong reply, or nothing. Read it between runs.
  const std::string& first_wrong() const { return first_wrong_; }

 private:
  struct Pending {
    apps::Header asked;  // as the load loop gave it
    u64 index = 0;
    u64 written_version = 0;
    RecordHistory::Read read{};
    RecordHistory::Scan scan{};
  };
  struct KnownDigest {
    u64 index = ~u64{0};
    u64 version = 0;
    u64 digest = 0;
  };
  using Body = std::span<const u8>;

  void prepare(apps::Request request);
  void forget_lost_requests(u64 newest_id);

  // These give what is wrong, or null.
  const char* judge(const Pending& pending, std::span<const u8> reply);
  const char* judge_read(const Pending& pending, Body body);
  const char* judge_scan(const Pending& pending, Body body);

  std::optional<u64> version_shown(u64 index, Body body);
  u64 digest_of(u64 index, u64 version);

  RecordHistory& history_;
  apps::RecordValues values_;
  std::unordered_map<u64, Pending> pending_;  // by id
  u64 forgotten_below_ = 0;
  // A request that found the queue full is offered again, and must not take a second version or index.
  std::optional<Pending> unsent_;
  std::vector<u8> outgoing_;
  std::vector<u8> value_;
  std::vector<KnownDigest> known_digests_;  // by index, modulo their number
  std::string first_wrong_;
};

}  // namespace farseal::loadgen
