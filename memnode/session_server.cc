#include "memnode/session_server.h"

#include <fcntl.h>

#include <algorithm>

#include "base/posix/random.h"
#include "base/posix/threads.h"
#include "fabric/tcp/control_socket.h"
#include "memnode/node_log.h"
#include "memnode/refusals.h"
#include "memnode/tcp_responder.h"

namespace farseal::memnode {
namespace {

using fabric::BadMessage;
using fabric::expect;
using wire::Message;
using wire::Reason;

constexpr u64 message_ns = 10'000'000'000;  // for a handshake, and for any message once it has begun
constexpr u64 shortest_grace_ns = 1'000'000'000;
constexpr u64 most_sessions = 1024;
constexpr u64 most_sessions_of_a_tenant = 256;

u32 agreed_transfer_bytes(const wire::Hello& hello) {
  return std::min(hello.transfer_bytes, wire::largest_transfer_bytes);
}

}  // namespace

struct SessionServer::Connection {
  int socket;
  int cancel;
  Tenancy::Turn turn;  // assigned before the challenge, so a delayed proof cannot displace a later connection
  posix::Deadline handshake{message_ns, cancel};
  std::string host = host_of_peer(socket);
  std::string peer = describe_peer("", host);  // with the name that it claims, once it has
  wire::Hello hello{};
  Account* account = nullptr;
  std::shared_ptr<const Secret> secret{};  // these two are set once the tenant has proved itself
  std::optional<wire::Conversation> conversation{};
  u64 session = 0;
  std::shared_ptr<Tenancy> tenancy{};  // set once this connection has taken over the session

  void log_refusal(const char* action, const char* why) const {
    memnode::log_refusal(conversation ? Peer::tenant : Peer::stranger, Text(action, peer, ": ", why));
  }

  template <typename Body>
  void send(const Body& body) {
    send(Message::of(body));
  }

  void send(const Message& message) {
    fabric::send_message(socket, conversation ? conversation->sign(message) : message,
                         posix::Deadline(message_ns, cancel));
  }

  Message receive() {
    posix::Deadline(posix::forever, cancel).wait_for(socket, POLLIN);
    const Message message = fabric::receive_message(socket, posix::Deadline(message_ns, cancel));
    if (!conversation || !conversation->accept(message))
      throw BadMessage("its message failed authentication");
    return message;
  }
};

SessionServer::SessionServer(PoolMemory& pool, Ledger& ledger, u64 abandon_after_ns)
    : store_(pool, ledger),
      ledger_(ledger),
      abandon_after_ns_(abandon_after_ns),
      identity_(posix::random_value<u64>()) {}

void SessionServer::serve(const posix::Descriptor& socket, const std::function<void()>& on_known) {
  Connection connection{socket.get(), closing_.descriptor(), ++last_turn_};
  bool left = false;
  try {
    const wire::Header header = fabric::receive_header(connection.socket, connection.handshake);
    if (header.magic == wire::magic && header.version != wire::version)
      return refuse(connection, Reason::other_version);
    const Message first = fabric::receive_rest(connection.socket, header, connection.handshake);
    if (header.type == wire::Type::attach) return attach_data(connection, first);
    connection.hello = expect<wire::Hello>(first);
    if (connection.hello.tenant.back() != 0) throw BadMessage("its name has no end");
    connection.peer = describe_peer(connection.hello.tenant.data(), connection.host);
    if (!authenticate(connection)) return;
    if (const std::optional<Reason> reason = join(connection)) return refuse(connection, *reason);
    on_known();
    answer_until_leave(connection);
    left = true;
  } catch (const BadMessage& error) {
    ++counts_.bad_messages;
    connection.log_refusal("hung up on ", error.what());
  } catch (const std::exception&) {
    // The connection broke, or there was no memory for it. That costs only this connection.
  }
  if (connection.tenancy) end_connection(connection, left);
}

void SessionServer::attach_data(const Connection& connection, const Message& attach) {
  const wire::Ticket ticket{attach.header, expect<wire::Attach>(attach), attach.tag};
  const auto serve_on_thread = [&](Domain& domain, const wire::Block& answer) {
    posix::Descriptor own(
        posix::checked(fcntl(connection.socket, F_DUPFD_CLOEXEC, 0), "keep a data connection"));
    return static_cast<TcpDomain&>(domain).serve(std::move(own), ticket.attach.channel, answer);
  };
  admit(ticket, wire::Fabric::tcp, connection.host, serve_on_thread);
}

bool SessionServer::admit(const wire::Ticket& ticket, wire::Fabric fabric, const std::string& host,
                          const Accept& accept) {
  Text why("its ticket is not one of a session's present connection");
  try {
    const std::shared_ptr<Tenancy> tenancy = find(ticket.attach.session);
    if (tenancy && tenancy->fabric() == fabric && tenancy->admit(ticket, accept)) return true;
  } catch (const std::exception& error) {
    why = Text(error.what());
  }
  ++counts_.refused;
  log_refusal(Peer::stranger, Text("refused a data connection from ", host, ": ", why));
  return false;
}

bool SessionServer::authenticate(Connection& connection) {
  const wire::Hello& hello = connection.hello;
  const std::string_view name = hello.tenant.data();
  const bool is_open = ledger_.find("") != nullptr;
  if (is_open != name.empty()) {
    refuse(connection, is_open ? Reason::no_credential_wanted : Reason::credential_needed);
    return false;
  }

  // To the peer, an unknown name fails just as a wrong secret does, so that names cannot be probed.
  const wire::Challenge challenge{posix::random_value<wire::Block>()};
  connection.send(challenge);
  const Message proof = fabric::receive_message(connection.socket, connection.handshake);
  connection.account = ledger_.find(name);
  const std::vector<std::shared_ptr<const Secret>> secrets =
      connection.account != nullptr
          ? connection.account->secrets()
          : std::vector{std::make_shared<const Secret>(posix::random_value<wire::Block>())};
  const char* why = connection.account != nullptr ? nullptr : "the tenants file has no such name";
  for (const std::shared_ptr<const Secret>& secret : secrets) {
    wire::Conversation conversation(wire::Side::node, secret->bytes, hello, challenge);
    if (!proof.as<wire::Proof>() || !conversation.accept(proof) || connection.account == nullptr) continue;
    if (secret->standing == Secret::Standing::replaced) {
      const std::shared_ptr<Tenancy> resumed = find(hello.session);
      why = "its secret has been replaced by a new one";
      if (hello.session == 0 || (resumed && resumed->owner().secret != secret)) break;
    }
    connection.secret = secret;
    connection.conversation = conversation;
    return true;
  }
  refuse(connection, Reason::wrong_credential, why);
  return false;
}

void SessionServer::refuse(Connection& connection, Reason reason, const char* why) {
  ++counts_.refused;
  connection.log_refusal("refused ", why != nullptr ? why : why_refused(reason));
  connection.send(wire::Refusal{reason});
}

std::optional<Reason> SessionServer::join(Connection& connection) {
  if (connection.secret->standing == Secret::Standing::revoked) return Reason::revoked;
  connection.session = connection.hello.session;
  if (connection.session == 0) {
    if (const std::optional<Reason> reason = open_session(connection)) return reason;
  }
  std::shared_ptr<Tenancy> tenancy = find(connection.session);
  if (!tenancy || &tenancy->owner().account != connection.account || !connection.conversation)
    return Reason::unknown_session;
  if (!tenancy->take_over(connection.turn, connection.socket, *connection.conversation))
    return Reason::unknown_session;
  if (connection.hello.session != 0) ++counts_.resumed;
  connection.tenancy = std::move(tenancy);
  return std::nullopt;
}

std::optional<Reason> SessionServer::open_session(Connection& connection) {
  const wire::Hello& hello = connection.hello;
  std::unique_ptr<Domain> domain;
  if (hello.fabric == wire::Fabric::tcp) {
    domain = std::make_unique<TcpDomain>(*connection.account, connection.peer, agreed_transfer_bytes(hello),
                                         counts_.bad_messages);
  } else if (hello.fabric == wire::Fabric::rdma && verbs_ != nullptr) {
    try {
      domain = verbs_->open_domain(posix::SocketAddress::of_this_end(connection.socket));
    } catch (const std::runtime_error& error) {
      log_refusal(Peer::tenant, Text(error.what()));
    }
  }
  if (!domain) return Reason::fabric;

  const std::lock_guard lock(mutex_);
  // Checked again under the lock, so that set_tenants() either finds the session or prevents it.
  if (connection.secret->standing == Secret::Standing::revoked) return Reason::revoked;
  if (draining_) return Reason::draining;
  const bool shares_node = !connection.account->name.empty();
  if (sessions_.size() >= most_sessions ||
      (shares_node && connection.account->sessions >= most_sessions_of_a_tenant))
    return Reason::too_many_sessions;
  while (connection.session == 0 || sessions_.contains(connection.session))
    connection.session = posix::random_value<u64>();
  sessions_[connection.session] = std::make_shared<Tenancy>(
      store_, Tenancy::Owner{*connection.account, connection.secret, connection.peer}, connection.session,
      std::move(domain), hello);
  ++connection.account->sessions;
  ++counts_.sessions;
  return std::nullopt;
}

void SessionServer::answer_until_leave(Connection& connection) {
  // A program that is merely stopped keeps its memory, since its kernel still answers.
  posix::keep_alive(connection.socket, abandon_after_ns_);
  connection.send(wire::Welcome{connection.session, identity_, connection.account->quota_bytes,
                                agreed_transfer_bytes(connection.hello),
                                std::min<u32>(connection.hello.channels, wire::channels_with_management)});
  u64 counted_ns = 0;
  for (Message message = connection.receive(); !message.as<wire::Leave>(); message = connection.receive()) {
    const Message reply = answer(connection, message);
    store_.count_control_time(counted_ns);
    connection.send(reply);
  }
}

Message SessionServer::answer(Connection& connection, const Message& request) {
  Tenancy& tenancy = *connection.tenancy;
  if (const auto ping = request.as<wire::Ping>()) {
    tenancy.hear(*ping);
    return Message::of(wire::Status{ledger_.available_to(*connection.account), draining_ ? 1U : 0U});
  }
  if (const auto ask = request.as<wire::Ask>()) {
    if (ask->units == 0 || ask->unit_bytes == 0 || ask->unit_bytes % page_bytes != 0)
      throw BadMessage("it asked for no whole page");
    return Message::of(tenancy.grant(connection.turn, *ask));
  }
  if (const auto open = request.as<wire::Open>()) {
    if (!wire::is_sound(*open)) throw BadMessage("it asked for chunks of no size that there can be");
    return Message::of(wire::Opened{tenancy.open_chunks(connection.turn, *open) ? 1U : 0U});
  }
  if (const auto survey = request.as<wire::Survey>())
    return Message::of(
        tenancy.with_holdings(connection.turn, [&](Holdings& own) { return own.survey(survey->from); }));
  return Message::of(answer_chunk_request(connection, request));
}

wire::Chunk SessionServer::answer_chunk_request(Connection& connection, const Message& request) {
  if (const auto claim = request.as<wire::Claim>()) {
    const std::shared_ptr<Tenancy> owner = find(claim->session);
    return owner ? connection.tenancy->claim(connection.turn, *owner, *claim) : wire::Chunk{};
  }
  return connection.tenancy->with_holdings(connection.turn, [&](Holdings& own) {
    if (request.as<wire::Allocate>()) return own.allocate();
    if (const auto free = request.as<wire::Free>()) return own.free(free->handle);
    if (const auto bind = request.as<wire::Bind>()) return own.bind(*bind);
    const auto offer = expect<wire::Offer>(request);
    if (offer.gift > wire::Gift::read_only || offer.tenant.back() != 0)
      throw BadMessage("its offer is garbled");
    return own.offer(offer);
  });
}

void SessionServer::end_connection(Connection& connection, bool left) {
  const bool closing = closing_.wait(0);
  // A live tenant keeps trying to reconnect for the timeout that it gave in its Hello.
  const u64 grace_ns = std::min(std::max(connection.hello.timeout_ns, shortest_grace_ns), abandon_after_ns_);
  if (!left) shutdown(connection.socket, SHUT_RDWR);
  if (!connection.tenancy->lapse(connection.turn, left || closing ? 0 : grace_ns)) return;
  // Closing is the answer to Leave. From now on a newcomer waits for this memory instead of being refused.
  shutdown(connection.socket, SHUT_RDWR);
  if (connection.tenancy->is_revoked()) {
    ++counts_.revoked;
  } else if (!left && !closing_.wait(0)) {
    ++counts_.abandoned;
    log("session ", Hex{connection.session}, " of ", connection.peer, " is gone; reclaiming its memory");
  }
  connection.tenancy->reclaim();

  const std::lock_guard lock(mutex_);
  sessions_.erase(connection.session);
  --connection.account->sessions;
  --counts_.sessions;
}

std::shared_ptr<Tenancy> SessionServer::find(u64 session) {
  const std::lock_guard lock(mutex_);
  const auto found = sessions_.find(session);
  return found != sessions_.end() ? found->second : nullptr;
}

std::vector<std::shared_ptr<Tenancy>> SessionServer::sessions() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Tenancy>> all;
  all.reserve(sessions_.size());
  for (const auto& [session, tenancy] : sessions_) all.push_back(tenancy);
  return all;
}

std::vector<Ledger::Change> SessionServer::set_tenants(const std::vector<fabric::Credential>& tenants) {
  std::vector<Ledger::Change> changes = ledger_.set_tenants(tenants);
  for (const std::shared_ptr<Tenancy>& tenancy : sessions()) {
    if (tenancy->owner().secret->standing == Secret::Standing::revoked) tenancy->revoke();
  }
  return changes;
}

void SessionServer::close() {
  closing_.raise();
  const std::lock_guard lock(mutex_);
  for (const auto& [session, tenancy] : sessions_) tenancy->cut_grace_short();
}

}  // namespace farseal::memnode
