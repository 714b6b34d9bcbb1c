#include "fabric/wire/tenant_session.h"

#include <utility>

#include "crypto/page_format.h"
#include "fabric/wire/tenant.h"

namespace farseal::wire {
namespace {

using Step = TenantSession::Step;

Step failure(Step::Kind kind, const auto&... clause) { return {kind, {}, Text(clause...)}; }

}  // namespace

TenantSession::TenantSession(const TenantName& tenant, const Block& secret, Fabric fabric, u64 timeout_ns)
    : secret_(secret), hello_{{},     0,     timeout_ns, secure::sealed_bytes, channels_with_management,
                              fabric, tenant} {}

Message TenantSession::greet(const Block& nonce) {
  conversation_.reset();
  hello_.nonce = nonce;
  hello_.session = welcome_.session;
  phase_ = Phase::awaiting_challenge;
  return Message::of(hello_);
}

Step TenantSession::advance(const Message& message) {
  const Phase phase = std::exchange(phase_, Phase::idle);  // where any failure leaves it
  const bool is_genuine = phase == Phase::awaiting_welcome && conversation_->accept(message);
  if (const auto refusal = message.as<Refusal>()) return take_refusal(refusal->reason, is_genuine);

  if (const auto challenge = message.as<Challenge>(); challenge && phase == Phase::awaiting_challenge) {
    conversation_.emplace(Side::tenant, secret_, hello_, *challenge);
    phase_ = Phase::awaiting_welcome;
    return {Step::Kind::send, sign(Message::of(Proof{}))};
  }
  if (phase == Phase::awaiting_welcome && !is_genuine)
    return failure(Step::Kind::broken, "authentication failed: it does not know the credential's secret");
  if (const auto welcome = message.as<Welcome>(); welcome && is_genuine) return take_welcome(*welcome);
  return failure(Step::Kind::broken, out_of_turn);
}

// Anyone on the network can send a refusal. So once we have memory on the node, only its MAC ends the
// session.
Step TenantSession::take_refusal(Reason reason, bool is_genuine) const {
  const bool resumes = welcome_.session != 0;
  if (is_genuine && (reason == Reason::unknown_session || (reason == Reason::revoked && resumes)))
    return failure(Step::Kind::lost, describe(reason));
  Step step = failure(is_genuine || !resumes ? Step::Kind::refused : Step::Kind::broken, describe(reason));
  step.doubts_secret = reason == Reason::wrong_credential || reason == Reason::revoked;
  return step;
}

Step TenantSession::take_welcome(const Welcome& welcome) {
  if (welcome.session == 0 || (hello_.session != 0 && welcome.session != hello_.session))
    return failure(Step::Kind::refused, "it welcomed another session");
  if (welcome.transfer_bytes < hello_.transfer_bytes || welcome.channels < hello_.channels) {
    return failure(Step::Kind::refused, "it allows ", welcome.channels, " connections and transfers of ",
                   welcome.transfer_bytes, " bytes, and we need ", hello_.channels, " and ",
                   hello_.transfer_bytes);
  }
  welcome_ = welcome;
  serial_ = 0;
  phase_ = Phase::established;
  return {Step::Kind::established};
}

const char* TenantSession::accept(const Message& reply) {
  return conversation_->accept(reply) ? nullptr : "its message failed authentication";
}

}  // namespace farseal::wire
