#include "fabric/wire/tenant.h"

#include <algorithm>

namespace farseal::wire {

// A 256-bit secret is condensed as RFC 4615 does.
bool parse_secret(std::string_view digits, Block& secret) {
  const auto is_digit = [](char c) { return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'); };
  if ((digits.size() != 32 && digits.size() != 64) || !std::all_of(digits.begin(), digits.end(), is_digit))
    return false;
  std::array<u8, 32> bytes{};
  for (size_t index = 0; index < digits.size(); ++index) {
    const char digit = digits[index];
    bytes[index / 2] = bytes[index / 2] << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10);
  }
  std::copy_n(bytes.begin(), secret.size(), secret.begin());
  if (digits.size() == 64) secret = secure::Cmac({}).tag(bytes);
  wipe(bytes.data(), bytes.size());
  return true;
}

const char* describe(Reason reason) {
  switch (reason) {
    case Reason::other_version:
      return "it refused this release's protocol";
    case Reason::credential_needed:
      return "authentication failed: it has a tenants file, so give --credential";
    case Reason::no_credential_wanted:
      return "authentication failed: it has no tenants file, so it cannot prove that it knows the credential";
    case Reason::wrong_credential:
      return "authentication failed: it does not accept the credential's name and secret";
    case Reason::unknown_session:
      return "it no longer has this program's memory, since it restarted or gave the program up for dead";
    case Reason::draining:
      return "it is draining, and takes no new tenants";
    case Reason::too_many_sessions:
      return "it has too many sessions";
    case Reason::fabric:
      return "it does not offer RDMA at that address";
    case Reason::revoked:
      return "it has revoked this tenant's credential, and reclaimed the tenant's memory";
  }
  return "it refused, for a reason that this release does not know";
}

const char* describe(Shortage shortage) {
  switch (shortage) {
    case Shortage::quota:
      return " is full for this tenant: its quota is used up";
    case Shortage::later:
      return " is full until it reclaims the memory of a program that has gone";
    case Shortage::registration:
      return " is full: it cannot register any more memory (its log says why)";
    case Shortage::contended:
      return " is full, and its other tenants have freed too little";
    default:
      return " is full";
  }
}

const char* fault_in(const Grant& grant, const Ask& ask) {
  const bool sound = grant.bytes % ask.unit_bytes == 0 && grant.bytes / ask.unit_bytes <= ask.units &&
                     (grant.bytes == 0) != (grant.shortage == Shortage::none);
  return sound ? nullptr : "it granted something that was not asked for";
}

const char* fault_in(const Listing& listing, const Survey& survey) {
  return listing.next == 0 || listing.next > survey.from ? nullptr : "its list of our chunks has no end";
}

const char* fault_in(const Reply& reply, u32 expected_serial) {
  if (reply.serial != expected_serial) return "it sent a garbled reply";
  return reply.outcome == Outcome::done ? nullptr : "it refused a transfer";
}

u64 units_to_ask(u64 granted_units) { return std::clamp<u64>(granted_units / 8, 1, 64); }

}  // namespace farseal::wire
