// SMT-tickets as DNS answers, as text and as bytes. Only what the server has signed may open, and only in
// time.
#include "extensions/smt/ticket.h"
#include "extensions/smt/ticket_source.h"
#include "tests/fuzz/input.h"
#include "tests/native/smt/root.h"

using namespace farseal;
using namespace farseal::smt;
using fuzz::require;

namespace {

constexpr u64 now_s = 1'800'000'000;
constexpr u64 clock_skew_s = 300;
constexpr pki::PublicKey share{1, 2, 3};

const Credentials& server() {
  static const Credentials own = test::our_root().issue("server");
  return own;
}

// Any holder of the root can check a ticket, so the server stands in for its client.
template <typename Find>
std::optional<Ticket> opened(Find find) {
  try {
    return Ticket::open(find(), server(), "server", now_s);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

std::optional<Ticket> opened_as_text(const Bytes& bytes) {
  return opened([&] { return Ticket::from_text(Ticket::to_text(bytes)); });
}

void alter_a_genuine_one(fuzz::Input input) {
  static const Bytes genuine = Ticket::issue(server(), share, now_s, longest_ticket_life_s);
  Bytes bytes = genuine;
  bytes.resize(bytes.size() - input.next<u16>() % bytes.size());
  while (!input.empty()) {
    u8& byte = bytes[input.next<u16>() % bytes.size()];
    byte ^= input.next<u8>();
  }
  const std::optional<Ticket> ticket = opened_as_text(bytes);
  require(ticket ? ticket->share == share && ticket->issued_s == now_s &&
                       ticket->expires_s == now_s + longest_ticket_life_s
                 : bytes != genuine);
}

void sign_any_times(fuzz::Input input) {
  const u64 issued_s = now_s + input.next<u64>();
  const auto life_s = input.next<u64>();
  const bool is_current =
      life_s <= longest_ticket_life_s && issued_s <= now_s + clock_skew_s && now_s < issued_s + life_s;
  require(opened_as_text(Ticket::issue(server(), share, issued_s, life_s)).has_value() == is_current);
}

}  // namespace

// The first byte says what the rest is.
extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  fuzz::Input input(data, size);
  const int kind = input.next<u8>() % 4;
  if (kind == 0) require(!opened([&] { return ticket_in_answer(input.take_all(), "server.test"); }));
  if (kind == 1) {
    const std::span<const u8> text = input.take_all();
    require(!opened([&] { return Ticket::from_text(std::string(text.begin(), text.end())); }));
  }
  if (kind == 2) alter_a_genuine_one(input);
  if (kind == 3) sign_any_times(input);
  return 0;
}
