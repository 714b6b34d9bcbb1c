#include "secure_path/control_queue.h"

#include "base/locked_patiently.h"
#include "crypto/known_answer.h"
#include "secure_path/offload.h"

namespace farseal::secure {

using fabric::Opcode;
using fabric::WorkRequest;

ControlQueue::ControlQueue(Platform& platform, fabric::Link& link, u64 timeout_ns)
    : platform_(platform),
      link_(link),
      queue_pair_(require_queue_pair(platform, link, requests_per_offload)),
      buffer_(platform.allocate_dma(sealed_bytes)),
      patience_(patience_with(platform, link, timeout_ns)) {}

void ControlQueue::load_key(u32 key, std::span<const u8> raw, Cipher cipher) {
  copy_secret(buffer_.data, raw.data(), raw.size());
  const WorkRequest load{.opcode = cipher == Cipher::aes_gcm ? Opcode::load_gcm_key : Opcode::load_key,
                         .key = key,
                         .length = raw.size(),
                         .local = buffer_.address};
  execute({&load, 1});
  wipe(buffer_.data, raw.size());
}

void ControlQueue::drop_key(u32 key) {
  const WorkRequest drop{.opcode = Opcode::drop_key, .key = key};
  execute({&drop, 1});
}

void ControlQueue::release_extent(u64 remote) {
  const WorkRequest release{.opcode = Opcode::release, .remote = remote};
  if (link_.takes_extents_back()) execute({&release, 1});
}

void ControlQueue::seal(u32 key, Tweak tweak, const u8* page, u8* sealed) {
  std::copy_n(page, page_bytes, buffer_.data);
  offload(Opcode::write, key, tweak);
  move_bytes(Opcode::read);
  std::copy_n(buffer_.data, sealed_bytes, sealed);
}

bool ControlQueue::open(u32 key, Tweak tweak, const u8* sealed, u8* page) {
  std::copy_n(sealed, sealed_bytes, buffer_.data);
  move_bytes(Opcode::write);
  offload(Opcode::read, key, tweak);
  if (!queue_pair_.context_saw_intact_page(context_)) return false;
  std::copy_n(buffer_.data, page_bytes, page);
  return true;
}

bool ControlQueue::passes_known_answer_test(Cipher cipher) {
  constexpr u32 key = 0;
  std::array<u8, xts128_key_bytes> raw{};
  std::array<u8, page_bytes> page{};
  std::array<u8, page_bytes> opened{};
  std::array<u8, sealed_bytes> sealed{};
  known_key(raw);
  known_page(page.data());

  load_key(key, std::span(raw).first(default_key_bytes(cipher)), cipher);
  seal(key, known_tweak(), page.data(), sealed.data());
  bool passed = is_known_sealed_page(sealed.data(), cipher) &&
                open(key, known_tweak(), sealed.data(), opened.data()) && opened == page;
  sealed[page_bytes / 2] ^= 1;
  passed = passed && !open(key, known_tweak(), sealed.data(), opened.data());
  drop_key(key);
  return passed;
}

void ControlQueue::move_bytes(Opcode opcode) {
  const WorkRequest move{.opcode = opcode, .length = sealed_bytes, .local = buffer_.address};
  execute({&move, 1});
}

void ControlQueue::offload(Opcode opcode, u32 key, Tweak tweak) {
  if (context_ == fabric::no_context) context_ = require_context(platform_, queue_pair_);
  execute(offload_chain({.opcode = opcode, .context = context_, .local = buffer_.address}, key, tweak));
}

void ControlQueue::execute(std::span<const WorkRequest> chain) {
  const LockedPatiently locked(executing_, platform_);
  if (!queue_pair_.post(chain)) platform_.stop(Text("the RNIC's control queue is full"));
  patience_.renew();
  for (u64 turns = 0;; ++turns) {
    if (poll_or_stop(platform_, link_, queue_pair_, patience_)) return;
    platform_.relax(turns);
  }
}

}  // namespace farseal::secure
