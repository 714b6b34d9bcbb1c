#include "extensions/smt/session.h"

namespace farseal::smt {
namespace {

constexpr size_t fixed_bytes = 6;
constexpr u8 notice_flag = 1;
constexpr u8 closing_flag = 2;

}  // namespace

Bytes Preface::write(u64 id, size_t body_bytes) const {
  Bytes bytes(fixed_bytes + receipts.size() * sizeof(u32));
  store_big(bytes.data(), static_cast<u32>(body_bytes));
  bytes[4] = (is_notice ? notice_flag : 0) | (closes ? closing_flag : 0);
  bytes[5] = static_cast<u8>(receipts.size());
  for (size_t index = 0; index < receipts.size(); ++index)
    store_big(&bytes[fixed_bytes + index * sizeof(u32)], static_cast<u32>(id - receipts[index]));
  return bytes;
}

std::optional<size_t> Preface::read(u64 id, std::span<const u8> content) {
  if (content.size() < fixed_bytes) return std::nullopt;
  const size_t own_bytes = fixed_bytes + content[5] * sizeof(u32);
  const auto body_bytes = load_big<u32>(content.data());
  if (content.size() != own_bytes + body_bytes || body_bytes > largest_message) return std::nullopt;
  is_notice = (content[4] & notice_flag) != 0;
  closes = (content[4] & closing_flag) != 0;
  receipts.clear();
  for (size_t offset = fixed_bytes; offset < own_bytes; offset += sizeof(u32))
    receipts.push_back(id - load_big<u32>(&content[offset]));
  return own_bytes;
}

void ReplayWindow::accept(u64 id) {
  if (id > highest_ && id - highest_ >= id_window) {
    seen_.reset();
    highest_ = id;
  }
  while (highest_ < id) seen_[++highest_ % id_window] = false;
  seen_[id % id_window] = true;
}

void Session::install(const TrafficSecrets& secrets, bool at_server) {
  sending.emplace(secrets.suite, at_server ? secrets.server : secrets.client, id_bits);
  receiving.emplace(secrets.suite, at_server ? secrets.client : secrets.server, id_bits);
}

u64 ClientSession::take_id() {
  is_open.push_back(true);
  return next_id() - 1;
}

bool ClientSession::finish(u64 id) {
  if (id < lowest_id || id >= next_id() || !std::exchange(is_open[id - lowest_id], false)) return false;
  for (; !is_open.empty() && !is_open.front(); ++lowest_id) is_open.pop_front();
  return true;
}

}  // namespace farseal::smt
