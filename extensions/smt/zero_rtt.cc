#include "extensions/smt/zero_rtt.h"

#include <algorithm>

#include "base/posix/random.h"
#include "extensions/smt/fields.h"
#include "extensions/smt/records.h"

namespace farseal::smt {
namespace {

constexpr std::string_view purpose = "farseal smt 0-rtt client";
constexpr size_t share_bytes = sizeof(pki::PublicKey);
constexpr size_t standby_shares = 16;
constexpr size_t most_hellos_per_ticket = 1 << 18;

// No message has the id 0, so these records share no nonce with one.
Bytes sealed_under(Suite suite, const Secret& secret, std::span<const u8> content) {
  Bytes records = frame_records(content, {});
  RecordKey(suite, secret).seal(records, 0);
  return records;
}

Bytes opened_under(Suite suite, const Secret& secret, std::span<const u8> records) {
  Bytes content;
  if (!RecordKey(suite, secret).open(records, 0, content).empty())
    posix::fail("its hello failed its integrity check");
  return content;
}

// The server's part is its key share, or without forward secrecy only a random number.
TrafficSecrets settle(Suite suite, const Secret& smt_key, std::span<const u8> server_part,
                      const Secret* fresh) {
  const Secret salted = extract(suite, expand_label(suite, smt_key, "smt derived").bytes(), server_part);
  return TrafficSecrets::from(suite,
                              fresh != nullptr ? extract(suite, salted.bytes(), fresh->bytes()) : salted);
}

}  // namespace

EarlyHello::EarlyHello(const Credentials& client, const Ticket& ticket, Suite suite, bool forward_secret,
                       std::span<const u8> context)
    : suite_(suite), forward_secret_(forward_secret) {
  FieldWriter hello;
  hello.number(static_cast<u16>(suite))
      .number<u8>(forward_secret ? 1 : 0)
      .raw(ticket.share)
      .raw(share_.public_part());
  const Bytes transcript = FieldWriter().raw(context).raw(hello.bytes).bytes;
  smt_key_ = extract(suite, transcript, share_.agree(ticket.share).bytes());
  const Bytes proof =
      FieldWriter().counted(client.certificate()).counted(client.sign(purpose, transcript)).bytes;
  message_ = hello.raw(sealed_under(suite, early_secret(), proof)).bytes;
}

TrafficSecrets EarlyHello::finish(std::span<const u8> answer) const {
  FieldReader fields(answer);
  const std::span<const u8> server_part = fields.raw(share_bytes);
  const Secret fresh = forward_secret_ ? share_.agree(server_part) : Secret();
  TrafficSecrets secrets = settle(suite_, smt_key_, server_part, forward_secret_ ? &fresh : nullptr);
  opened_under(suite_, secrets.server, fields.rest());
  return secrets;
}

const Bytes& TicketIssuer::ticket(u64 now_s) {
  wipe_expired(now_s);
  if (issued_.empty() || issued_.back().expires_s - now_s < (life_s_ + 1) / 2 ||
      issued_.back().hellos.size() == most_hellos_per_ticket) {
    Issued& made = issued_.emplace_back(Issued{KeyShare(), now_s + life_s_});
    made.bytes = Ticket::issue(server_, made.share.public_part(), now_s, life_s_);
    if (issued_.size() > 3) issued_.pop_front();
  }
  return issued_.back().bytes;
}

void TicketIssuer::wipe_expired(u64 now_s) {
  while (!issued_.empty() && issued_.front().expires_s <= now_s) issued_.pop_front();
}

bool TicketIssuer::pregenerate() {
  if (issued_.empty() || standby_.size() == standby_shares) return false;
  standby_.emplace_back();
  return true;
}

TicketIssuer::Acceptance TicketIssuer::accept(std::span<const u8> hello, std::span<const u8> context,
                                              u64 now_s) {
  FieldReader fields(hello);
  const auto suite = static_cast<Suite>(fields.number<u16>());
  const bool forward_secret = fields.number<u8>() != 0;
  const std::span<const u8> ticket_share = fields.raw(share_bytes);
  pki::PublicKey theirs{};
  copy_bytes(fields.raw(share_bytes), theirs.data());
  if (suite != Suite::aes_128_gcm && suite != Suite::aes_256_gcm) posix::fail("its cipher suite is unknown");

  wipe_expired(now_s);
  const auto issued = std::ranges::find_if(issued_, [&](const Issued& each) {
    return std::ranges::equal(each.share.public_part(), ticket_share);
  });
  if (issued == issued_.end())
    posix::fail("its SMT-ticket has expired, or is from another run of the server");
  if (issued->hellos.contains(theirs)) posix::fail("its first flight is a replay");
  if (issued->hellos.size() == most_hellos_per_ticket) posix::fail("its SMT-ticket is used up");

  const Bytes transcript = FieldWriter().raw(context).raw(fields.so_far()).bytes;
  const Secret smt_key = extract(suite, transcript, issued->share.agree(theirs).bytes());
  const Secret early_secret = TrafficSecrets::from(suite, smt_key).client;
  const Bytes proof = opened_under(suite, early_secret, fields.rest());
  FieldReader proven(proof);
  const std::span<const u8> certificate = proven.counted();
  std::string name = server_.verify(certificate, purpose, transcript, proven.counted());
  issued->hellos.insert(theirs);

  auto server_part = posix::random_value<pki::PublicKey>();
  Secret fresh;
  if (forward_secret) {
    if (standby_.empty()) standby_.emplace_back();
    const KeyShare share = std::move(standby_.back());
    standby_.pop_back();
    server_part = share.public_part();
    fresh = share.agree(theirs);
  }
  const TrafficSecrets secrets = settle(suite, smt_key, server_part, forward_secret ? &fresh : nullptr);
  return {std::move(name), early_secret, secrets,
          FieldWriter().raw(server_part).raw(sealed_under(suite, secrets.server, {})).bytes};
}

}  // namespace farseal::smt
