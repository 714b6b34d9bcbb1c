#include "loadgen/native/rocksdb_translator.h"

#include <algorithm>
#include <array>

#include "base/posix/error.h"
#include "farseal.h"

namespace farseal::loadgen {
namespace {

using apps::Header;
using apps::Operation;
using apps::Status;

constexpr size_t usual_pending = 1 << 16;  // growing the table would pause the sender
constexpr size_t most_pending = 1 << 20;
constexpr u64 most_known_digests = 1 << 19;

// The bytes must be long enough.
template <typename Struct>
Struct first_of(std::span<const u8> bytes) {
  Struct value;
  std::memcpy(&value, bytes.data(), sizeof(value));
  return value;
}

// A plain scan's one digest cannot be judged without knowing which records and versions it saw.
Operation on_the_wire(Operation operation) {
  return operation == Operation::scan ? Operation::list : operation;
}

}  // namespace

RocksDbTranslator::RocksDbTranslator(RecordHistory& history, u64 seed, size_t value_bytes)
    : history_(history),
      values_(seed, value_bytes),
      pending_(usual_pending),
      outgoing_(sizeof(apps::Request) + value_bytes),
      value_(value_bytes),
      known_digests_(std::min(history.records() + 1, most_known_digests)) {}

std::optional<u64> RocksDbTranslator::send(std::span<const u8> request, u64 tag) {
  const auto asked = first_of<apps::Request>(request);
  if (!unsent_ || unsent_->asked.id != asked.header.id) prepare(asked);
  const size_t bytes = apps::is_write(asked.header.operation) ? outgoing_.size() : sizeof(asked);
  const std::optional<u64> timestamp_ns = below().send(std::span(outgoing_).first(bytes), tag);
  if (!timestamp_ns) return std::nullopt;
  if (pending_.size() == most_pending) forget_lost_requests(asked.header.id);
  pending_.emplace(asked.header.id, *unsent_);
  unsent_.reset();
  return timestamp_ns;
}

void RocksDbTranslator::prepare(apps::Request request) {
  const Operation operation = request.header.operation;
  Pending& pending = unsent_.emplace(Pending{.asked = request.header, .index = request.index});
  if (operation == Operation::get || operation == Operation::rmw) {
    pending.read = history_.begin_read(request.index);
    pending.index = pending.read.index;
  }
  if (operation == Operation::set || operation == Operation::rmw)
    pending.written_version = history_.begin_write(pending.index);
  if (operation == Operation::insert) pending.index = history_.begin_insert();
  if (operation == Operation::scan) pending.scan = history_.begin_scan(request.index, request.count);

  request.header.operation = on_the_wire(operation);
  request.index = pending.index;
  std::memcpy(outgoing_.data(), &request, sizeof(request));
  if (apps::is_write(operation))
    values_.write(pending.index, pending.written_version, &outgoing_[sizeof(request)]);
}

void RocksDbTranslator::forget_lost_requests(u64 newest_id) {
  forgotten_below_ = newest_id - most_pending / 2;
  std::erase_if(pending_, [&](const auto& entry) { return entry.first < forgotten_below_; });
}

std::optional<Translator::Received> RocksDbTranslator::receive(
    std::span<u8, fabric::max_packet_bytes> reply) {
  while (std::optional<Received> received = below().receive(reply)) {
    if (received->bytes < sizeof(Header)) return received;
    const u64 id = first_of<Header>(reply).id;
    const auto found = pending_.find(id);
    if (found == pending_.end()) {
      if (id < forgotten_below_) continue;  // it cannot be judged, so its request stays lost
      return received;                      // a stray
    }
    const Pending& pending = found->second;
    const char* fault = judge(pending, reply.first(received->bytes));
    if (fault != nullptr && first_wrong_.empty())
      first_wrong_ = "record " + std::to_string(pending.index) + ": " + fault;
    received->bytes = write_verdict(pending.asked, fault == nullptr, reply);
    pending_.erase(found);
    return received;
  }
  return std::nullopt;
}

const char* RocksDbTranslator::judge(const Pending& pending, std::span<const u8> reply) {
  const Operation operation = pending.asked.operation;
  const auto header = first_of<Header>(reply);
  const Body body = reply.subspan(sizeof(header));
  if (header.magic != apps::reply_magic || header.version != apps::protocol_version ||
      header.operation != on_the_wire(operation)) {
    return "the reply has a wrong header";
  }
  const bool reads = operation == Operation::get || operation == Operation::rmw;
  if (reads && header.status == Status::bad_index)
    return history_.end_read(pending.read, std::nullopt) ? nullptr : "the server does not have it";
  if (header.status != Status::ok) return "the server reported a failure";
  if (operation == Operation::scan) return judge_scan(pending, body);

  const char* fault = reads          ? judge_read(pending, body)
                      : body.empty() ? nullptr
                                     : "a write's reply has a body";
  if (operation == Operation::insert) history_.end_insert(pending.index);
  if (pending.written_version != 0) history_.end_write(pending.index, pending.written_version);
  return fault;
}

const char* RocksDbTranslator::judge_read(const Pending& pending, Body body) {
  const std::optional<u64> version = version_shown(pending.index, body);
  if (!version) return "a read gave bytes that were never written to it";
  if (*version != 0 && *version == pending.written_version) return "a read-modify-write read its own write";
  return history_.end_read(pending.read, version) ? nullptr : "a read gave a value that had been overwritten";
}

const char* RocksDbTranslator::judge_scan(const Pending& pending, Body body) {
  if (body.size() < sizeof(apps::ScanSummary)) return "a scan's reply has a wrong length";
  const auto summary = first_of<apps::ScanSummary>(body);
  const Body listed = body.subspan(sizeof(summary));
  if (summary.records > apps::max_listed_records ||
      listed.size() != summary.records * sizeof(apps::ListedRecord))
    return "a scan's reply has a wrong length";

  std::array<u64, apps::max_listed_records> indices{};
  apps::Digest digest;
  for (size_t at = 0; at < summary.records; ++at) {
    const auto record = first_of<apps::ListedRecord>(listed.subspan(at * sizeof(apps::ListedRecord)));
    indices[at] = record.index;
    digest.add(digest_of(record.index, values_.version_in(record.index, record.first_word)));
  }
  if (!history_.end_scan(pending.scan, std::span(indices).first(summary.records)))
    return "a scan from it left out a record, or gave one out of place";
  return digest.value() == summary.digest ? nullptr : "a scan from it read bytes that were never written";
}

std::optional<u64> RocksDbTranslator::version_shown(u64 index, Body body) {
  if (values_.bytes() <= apps::max_body_bytes) return values_.version_of(index, body);
  if (body.size() != sizeof(apps::ValueSummary)) return std::nullopt;
  const auto summary = first_of<apps::ValueSummary>(body);
  const u64 version = values_.version_in(index, summary.first_word);
  return digest_of(index, version) == summary.digest ? std::optional(version) : std::nullopt;
}

// Remembered, since page transfers may be waiting while a scan's hundred values are worked out.
u64 RocksDbTranslator::digest_of(u64 index, u64 version) {
  KnownDigest& known = known_digests_[index % known_digests_.size()];
  if (known.index != index || known.version != version) {
    values_.write(index, version, value_.data());
    known = {index, version, apps::Digest::of(value_.data(), value_.size())};
  }
  return known.digest;
}

}  // namespace farseal::loadgen

// For farseal_loadgen/rocksdb_mix.py.
extern "C" {

using farseal::u64;
using farseal::loadgen::RecordHistory;
using farseal::loadgen::RocksDbTranslator;
using farseal::loadgen::Translator;

// Returns NULL if memory is short.
FARSEAL_API Translator* farseal_rocksdb_translator_create(RecordHistory* history, u64 seed, u64 value_bytes) {
  return farseal::posix::or_error<Translator*>(
      nullptr, [&] { return new RocksDbTranslator(*history, seed, value_bytes); });
}

FARSEAL_API const char* farseal_rocksdb_translator_first_wrong(const Translator* translator) {
  return static_cast<const RocksDbTranslator*>(translator)->first_wrong().c_str();
}

FARSEAL_API void farseal_rocksdb_translator_destroy(Translator* translator) { delete translator; }
}
