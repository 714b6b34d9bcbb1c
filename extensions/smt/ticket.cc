#include "extensions/smt/ticket.h"

#include <algorithm>

#include "extensions/smt/fields.h"

namespace farseal::smt {
namespace {

constexpr u8 ticket_format = 1;
constexpr std::string_view purpose = "farseal smt ticket";
constexpr std::string_view text_prefix = "v=smt1";
constexpr u64 clock_skew_s = 300;

}  // namespace

Bytes Ticket::issue(const Credentials& server, const pki::PublicKey& share, u64 now_s, u64 life_s) {
  FieldWriter fields;
  fields.number(ticket_format).number(now_s).number(now_s + life_s).raw(share).counted(server.certificate());
  return fields.counted(server.sign(purpose, fields.bytes)).bytes;
}

Ticket Ticket::open(std::span<const u8> bytes, const Credentials& client, const std::string& server_name,
                    u64 now_s) {
  Ticket ticket;
  try {
    FieldReader fields(bytes);
    if (const auto found = fields.number<u8>(); found != ticket_format)
      posix::fail("it is in format ", u64{found});
    ticket.issued_s = fields.number<u64>();
    ticket.expires_s = fields.number<u64>();
    copy_bytes(fields.raw(ticket.share.size()), ticket.share.data());
    const std::span<const u8> certificate = fields.counted();
    const std::span<const u8> covered = fields.so_far();
    const std::string name = client.verify(certificate, purpose, covered, fields.counted());
    if (name != server_name) posix::fail("it is for ", name, ", and not for ", server_name);
    if (ticket.expires_s - ticket.issued_s > longest_ticket_life_s) posix::fail("it lasts more than an hour");
  } catch (const std::runtime_error& error) {
    posix::fail("the SMT-ticket cannot be used: ", error.what());
  }
  ticket.check_time(now_s);
  return ticket;
}

void Ticket::check_time(u64 now_s) const {
  if (now_s >= expires_s)
    posix::fail("the SMT-ticket expired ", now_s - expires_s, " s ago; `farseal smt ticket` gets a new one");
  if (now_s + clock_skew_s < issued_s) posix::fail("the SMT-ticket is from the future: check both clocks");
}

std::string Ticket::to_text(std::span<const u8> bytes) {
  std::string encoded(round_up(bytes.size(), 3) / 3 * 4 + 1, '\0');
  encoded.resize(
      EVP_EncodeBlock(reinterpret_cast<u8*>(encoded.data()), bytes.data(), static_cast<int>(bytes.size())));
  return std::string(text_prefix) + " " + encoded;
}

Bytes Ticket::from_text(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string plain;
  std::ranges::copy_if(text, std::back_inserter(plain), [](char each) { return each < 0 || each > ' '; });
  if (strncasecmp(plain.c_str(), text_prefix.data(), text_prefix.size()) != 0)
    posix::fail("it is no SMT-ticket, which starts with ", text_prefix);
  const std::span<const u8> encoded = bytes_in(plain).subspan(text_prefix.size());
  Bytes bytes(encoded.size());
  const int size = EVP_DecodeBlock(bytes.data(), encoded.data(), static_cast<int>(encoded.size()));
  if (size <= 0) posix::fail("the SMT-ticket is damaged: it is not base64");
  bytes.resize(size);  // base64 padding may leave up to two zeros, which no field reads
  return bytes;
}

}  // namespace farseal::smt
