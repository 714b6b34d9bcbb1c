// What both of an endpoint's roles share.
#include "extensions/smt/endpoint.h"

#include "extensions/smt/fields.h"

namespace farseal::smt {
namespace {

constexpr u64 tending_period_ns = 50'000'000;

Settings checked(const Settings& settings) {
  if (settings.id_bits < fewest_id_bits || settings.id_bits > most_id_bits)
    posix::fail("a key serves from 2^", u64{fewest_id_bits}, " to 2^", u64{most_id_bits}, " messages");
  if (settings.pad_to == 0 || settings.pad_to > largest_padding)
    posix::fail("padding is to a multiple of at most ", largest_padding, " bytes");
  if (settings.ticket_life_s == 0 || settings.ticket_life_s > longest_ticket_life_s)
    posix::fail("an SMT-ticket lasts from 1 s to an hour");
  if (settings.limits.budget_bytes < 4 * mib) posix::fail("the memory budget must be at least 4 MiB");
  if (settings.limits.timeout_ns < 10'000'000 || settings.limits.timeout_ns > 3'600'000'000'000)
    posix::fail("the timeout must be from 10 ms to an hour");
  if (settings.limits.deadline_ns < 10'000)
    posix::fail("the deadline is ", settings.limits.deadline_ns, " nanoseconds, and must be at least 10 us");
  return settings;
}

}  // namespace

Endpoint::Endpoint(Wire& wire, const Credentials& credentials, const Settings& settings)
    : wire_(wire),
      credentials_(credentials),
      settings_(checked(settings)),
      transport_(wire, *this, settings.limits),
      ticket_issuer_(credentials, settings.ticket_life_s),
      offload_(settings.offloads ? std::make_unique<RecordOffload>() : nullptr) {}

void Endpoint::set_time(u64 now_ns, u64 calendar_s) {
  transport_.set_time(now_ns_ = now_ns);
  calendar_s_ = calendar_s;
}

void Endpoint::advance() {
  for (const auto& [number, why] : std::exchange(sessions_to_end_, {})) end(number, why.c_str());
  if (now_ns_ >= next_tending_ns_) {
    next_tending_ns_ = now_ns_ + tending_period_ns;
    tend_client_sessions();
    tend_server_sessions();
    ticket_issuer_.wipe_expired(calendar_s_);
    if (offload_) offload_->drop_dead_contexts();
  }
  while (offload_) {
    std::optional<RecordOffload::Job> job = offload_->take_finished();
    if (!job) break;
    send_sealed(std::move(*job));
  }
  transport_.advance();
}

u64 Endpoint::next_work_ns() const {
  if (!sessions_to_end_.empty() || (offload_ && offload_->is_busy())) return now_ns_;
  const bool has_sessions = !calling_.empty() || !serving_.empty();
  return std::min(transport_.next_work_ns(), has_sessions ? next_tending_ns_ : now_ns_ + heartbeat_ns);
}

std::optional<Event> Endpoint::next_event() {
  if (!has_event()) return std::nullopt;
  std::deque<Event>& line = events_.empty() ? requests_ : events_;
  Event event = std::move(line.front());
  line.pop_front();
  return event;
}

void Endpoint::report(Event::Kind kind, const RpcId& rpc, std::string_view text) {
  events_.push_back({kind, rpc, {text.begin(), text.end()}});
}

std::string Endpoint::peer_name(u64 session) const {
  if (const auto found = calling_.find(session); found != calling_.end()) return found->second.peer_name;
  const auto found = serving_.find(session);
  return found != serving_.end() ? found->second.peer_name : "";
}

Bytes Endpoint::context_of(u64 session, Opening opening, u8 id_bits) {
  return FieldWriter().number(session).number(static_cast<u8>(opening)).number(id_bits).bytes;
}

void Endpoint::seal(const std::shared_ptr<RecordKey>& key, const Preface& preface, std::span<const u8> body,
                    RecordOffload::Job job) {
  const bool is_notice = job.content == Content::notice;
  job.records = frame_records(preface.write(job.rpc.id, body.size()), body, is_notice ? 1 : settings_.pad_to);
  if (offload_ && !is_notice) return offload_->seal(key, std::move(job));
  key->seal(job.records, sequence_number(job.rpc.id));
  send_sealed(std::move(job));
}

void Endpoint::send_sealed(RecordOffload::Job job) {
  if (job.from_server) return transport_.respond(job.rpc, job.content, std::move(job.records));
  const auto found = calling_.find(job.rpc.session);
  if (found == calling_.end()) return;
  if (job.content != Content::notice)
    return transport_.call(found->second.peer, job.rpc, job.content, std::move(job.records));
  wire_.send(found->second.peer,
             {Type::data, false, job.content, job.rpc, 0, static_cast<u32>(job.records.size())}, job.records);
}

Endpoint::Damage Endpoint::open(RecordKey* key, const Message& message, Event& event) {
  const Range everything{0, static_cast<u32>(message.bytes.size())};
  if (key == nullptr) return {everything};
  if (Damage damage = key->open(message.bytes, sequence_number(message.rpc.id), event.buffer);
      !damage.empty())
    return damage;
  const std::optional<size_t> start = opened_.read(message.rpc.id, event.buffer);
  if (!start || opened_.is_notice != (message.content == Content::notice)) return {everything};
  event.start = *start;
  return {};
}

}  // namespace farseal::smt
