#include "fabric/verbs/self_test.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/posix/flag.h"
#include "crypto/gcrypt/engine.h"
#include "crypto/known_answer.h"

namespace farseal::verbs {
namespace {

using Sample = SelfTest::Sample;

u32 key_number_of(Sample sample) { return static_cast<u32>(sample); }

secure::Tweak tweak_of(Sample sample) {
  return sample == Sample::known ? secure::known_tweak()
                                 : secure::Tweak{0x8877665544332211, 0xf0e0d0c0b0a09080};
}

// A NIC that puts the wrong bytes on the wire hears of it from the other end, or never.
[[noreturn]] void fail_transfer(const VerbsChannel& channel, const fabric::Transfer& transfer) {
  const char* fault = channel.fault();
  if (transfer.key == nullptr) posix::fail(fault != nullptr ? fault : "no answer");
  if (fault == nullptr) throw WrongAnswer("it never finished moving a page");
  if (channel.refused_locally()) throw WrongAnswer("it refused to move a page");
  throw WrongAnswer(Text("it failed to move a page (the other end: ", fault, ")").c_str());
}

}  // namespace

bool run_alone(VerbsChannel& channel, const fabric::Transfer& transfer, const posix::Deadline& deadline) {
  const posix::Flag always_writable;
  channel.start(transfer);
  channel.flush();
  for (;;) {
    if (const std::optional<fabric::Channel::Done> done = channel.poll()) return done->intact;
    if (channel.fault() != nullptr || deadline.left_ms() == 0) fail_transfer(channel, transfer);
    deadline.wait_for(always_writable.descriptor(), POLLOUT);  // returns at once, unless cancelled
    std::this_thread::yield();
  }
}

SelfTest::SelfTest(const CryptoNic& nic, CrcBy crc_by, const std::shared_ptr<Endpoint>& endpoint,
                   fabric::Remote scratch, const posix::Deadline& deadline)
    : scratch_(scratch),
      deadline_(deadline),
      page_(endpoint->queue_pair.domain(), page_bytes),
      channel_(endpoint, std::make_unique<MkeyPool>(page_.region(), nic_keys_, crc_by, 1)) {
  std::array<u8, secure::xts128_key_bytes> known{};
  std::array<u8, secure::xts256_key_bytes> wide{};
  secure::known_key(known);
  std::iota(wide.rbegin(), wide.rend(), 0x80);
  if (!keys_[0].load(known) || !keys_[1].load(wide)) posix::fail("cannot load the self-test's keys");
  nic_keys_ = {nic.load_key(known), nic.load_key(wide)};
  secure::known_page(expected_.data());
}

void SelfTest::require_round_trip(Sample sample) {
  Sealed by_cpu = sealed_by_cpu(sample);
  Sealed by_nic{};
  move_sealed(false, by_nic);  // so that nothing left from before can pass
  std::ranges::copy(expected_, page_.data());
  move_page(false, sample);
  move_sealed(true, by_nic);
  if (!std::equal(by_cpu.begin(), by_cpu.begin() + page_bytes, by_nic.begin()))
    throw WrongAnswer("its ciphertext differs from the CPU's");
  if (by_cpu != by_nic) throw WrongAnswer("its trailer differs from the CPU's");

  move_sealed(false, by_cpu);
  std::fill_n(page_.data(), page_bytes, 0);
  if (!move_page(true, sample)) throw WrongAnswer("it rejected a page that the CPU had sealed");
  if (!std::equal(expected_.begin(), expected_.end(), page_.data()))
    throw WrongAnswer("it opened the CPU's page to other bytes");
}

void SelfTest::require_rejection() {
  Sealed corrupt = sealed_by_cpu(Sample::known);
  corrupt[page_bytes / 2] ^= 1;  // which leaves the pad as it is, so that only the CRC can tell
  move_sealed(false, corrupt);
  if (move_page(true, Sample::known)) throw WrongAnswer("it accepted a corrupt page");
}

void SelfTest::require_all() {
  require_round_trip(Sample::known);
  require_round_trip(Sample::wide);
  require_rejection();
}

SelfTest::Sealed SelfTest::sealed_by_cpu(Sample sample) {
  const auto [engine, refusal] = secure::fastest_cpu_engine();  // which has itself given the known answer
  if (engine == nullptr) posix::fail("there is no CPU engine to test the NIC against: ", refusal);
  Sealed sealed{};
  engine->seal(keys_[key_number_of(sample)], tweak_of(sample), expected_.data(), sealed.data());
  return sealed;
}

void SelfTest::move_sealed(bool reading, Sealed& sealed) {
  run_alone(channel_,
            {.reading = reading, .local = sealed.data(), .length = secure::sealed_bytes, .remote = scratch_},
            deadline_);
}

bool SelfTest::move_page(bool reading, Sample sample) {
  return run_alone(channel_,
                   {.reading = reading,
                    .local = page_.data(),
                    .length = secure::sealed_bytes,
                    .remote = scratch_,
                    .key = &keys_[key_number_of(sample)],
                    .key_number = key_number_of(sample),
                    .tweak = tweak_of(sample)},
                   deadline_);
}

}  // namespace farseal::verbs
