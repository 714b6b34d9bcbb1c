// The calls of include/farseal_smt.h.
#include "base/posix/error.h"
#include "extensions/smt/handle.h"
#include "extensions/smt/ticket_source.h"

using farseal::u64;
using farseal::u8;
using farseal::posix::fail;
using farseal::posix::or_error;
using namespace farseal::smt;

namespace {

static_assert(FARSEAL_SMT_MAX_MESSAGE == largest_message &&
              FARSEAL_SMT_TICKET == static_cast<int>(Event::Kind::ticket));

template <typename Pointer>
Pointer given(Pointer pointer, const char* what) {
  if (pointer == nullptr) fail(what, " is NULL");
  return pointer;
}

template <typename Result, typename Call>
Result with(farseal_smt* smt, Result failure, Call call) {
  return or_error<Result>(failure, [&]() -> Result {
    given(smt, "the endpoint")->station.read_clocks();
    return call(smt->station.endpoint);
  });
}

std::span<const u8> message(const void* data, size_t bytes) {
  return {bytes != 0 ? given(static_cast<const u8*>(data), "the message") : nullptr, bytes};
}

// Returns whether `value` is `second`. Null means `first`, and any other text throws.
bool choose(const char* what, const char* value, std::string_view first, std::string_view second) {
  if (value != nullptr && value != first && value != second)
    fail("the ", what, " is ", first, " or ", second, ", and not '", value, "'");
  return value != nullptr && value == second;
}

Settings settings_of(const farseal_smt_options& options) {
  if (options.struct_size != sizeof(options))
    fail("the options must start from FARSEAL_SMT_OPTIONS_INIT, of this release or an earlier one");
  Settings settings{.serves = options.serves != 0};
  if (choose("cipher", options.cipher, "aes-128-gcm", "aes-256-gcm")) settings.suite = Suite::aes_256_gcm;
  settings.offloads = choose("crypto", options.crypto, "cpu", "rnic");
  if (options.timeout_ns != 0) settings.limits.timeout_ns = options.timeout_ns;
  if (options.deadline_ns != 0) settings.limits.deadline_ns = options.deadline_ns;
  if (options.ticket_life_s != 0) settings.ticket_life_s = options.ticket_life_s;
  if (options.pad_to != 0)
    settings.pad_to = static_cast<farseal::u32>(std::min<u64>(options.pad_to, largest_padding + 1));
  return settings;
}

Prepared prepare(const Endpoint& endpoint, const char* name, const char* ticket, unsigned flags) {
  if ((flags & ~FARSEAL_SMT_NO_FORWARD_SECRECY) != 0) fail("a flag is unknown");
  return endpoint.prepare(fetch_ticket(given(ticket, "the ticket")), given(name, "the server's name"),
                          flags == 0);
}

}  // namespace

farseal_smt* farseal_smt_open(const farseal_smt_options* options) {
  return or_error<farseal_smt*>(nullptr, [&] {
    const Settings settings = settings_of(*given(options, "the options"));
    return new farseal_smt(given(options->identity, "the identity"),
                           Url::parse(options->address != nullptr ? options->address : "smt://0.0.0.0:0"),
                           settings);
  });
}

void farseal_smt_close(farseal_smt* smt) { delete smt; }

const char* farseal_smt_url(farseal_smt* smt) {
  return with<const char*>(smt, nullptr, [&](Endpoint&) { return smt->url.c_str(); });
}

int farseal_smt_descriptor(farseal_smt* smt) {
  return with(smt, -1, [&](Endpoint&) { return smt->station.socket.descriptor(); });
}

uint64_t farseal_smt_connect(farseal_smt* smt, const char* url, const char* name, const char* ticket,
                             unsigned flags) {
  return with<u64>(smt, 0, [&](Endpoint& endpoint) {
    const Address server = smt->station.address_of(given(url, "the address"));
    given(name, "the server's name");
    if (ticket == nullptr && flags != 0) fail("the flags are for a session with a ticket");
    if (ticket == nullptr) return endpoint.connect(server, name);
    std::erase_if(smt->prepared, [](const auto& each) {
      return std::cmp_less_equal(each.second.ticket.expires_s, time(nullptr));
    });
    auto ready = smt->prepared.extract({name, ticket, flags});
    Prepared prepared = ready ? std::move(ready.mapped()) : prepare(endpoint, name, ticket, flags);
    smt->station.read_clocks();
    return endpoint.connect(server, std::move(prepared));
  });
}

int farseal_smt_prepare(farseal_smt* smt, const char* name, const char* ticket, unsigned flags) {
  return with(smt, -1, [&](Endpoint& endpoint) {
    Prepared prepared = prepare(endpoint, name, ticket, flags);
    smt->prepared.emplace(std::tuple(name, ticket, flags), std::move(prepared));
    return 0;
  });
}

uint64_t farseal_smt_ask_for_ticket(farseal_smt* smt, const char* url, const char* name) {
  return with<u64>(smt, 0, [&](Endpoint& endpoint) {
    return endpoint.ask_for_ticket(smt->station.address_of(given(url, "the address")),
                                   given(name, "the server's name"));
  });
}

int farseal_smt_disconnect(farseal_smt* smt, uint64_t session) {
  return with(smt, -1, [&](Endpoint& endpoint) {
    endpoint.close(session);
    smt->station.socket.flush();
    return 0;
  });
}

const char* farseal_smt_peer(farseal_smt* smt, uint64_t session) {
  return with<const char*>(
      smt, nullptr, [&](Endpoint& endpoint) { return (smt->peer = endpoint.peer_name(session)).c_str(); });
}

uint64_t farseal_smt_call(farseal_smt* smt, uint64_t session, const void* request, size_t bytes) {
  bool is_full = false;
  const u64 id = with<u64>(smt, 0, [&](Endpoint& endpoint) {
    const std::optional<u64> made = endpoint.call(session, message(request, bytes));
    is_full = !made;
    if (is_full) fail("too many RPCs are outstanding");
    return *made;
  });
  if (id == 0) errno = is_full ? EAGAIN : EINVAL;
  return id;
}

int farseal_smt_respond(farseal_smt* smt, uint64_t session, uint64_t id, const void* response, size_t bytes) {
  return with(smt, -1, [&](Endpoint& endpoint) {
    return endpoint.respond({session, id}, message(response, bytes)) ? 1 : 0;
  });
}

int farseal_smt_next(farseal_smt* smt, uint64_t timeout_ns, farseal_smt_event* event) {
  return with(smt, -1, [&](Endpoint&) {
    given(event, "the place for the event");
    const std::optional<Event>& found = smt->event = smt->station.await_event(timeout_ns);
    if (found)
      *event = {static_cast<int>(found->kind), found->rpc.session, found->rpc.id, found->bytes().data(),
                found->bytes().size()};
    return found ? 1 : 0;
  });
}

const char* farseal_smt_error() { return farseal::posix::last_error.c_str(); }
