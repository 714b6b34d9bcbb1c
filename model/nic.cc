#include "model/nic.h"

namespace farseal::model {

using fabric::Opcode;
using fabric::WorkRequest;

Nic::Nic(const Wiring& wiring)
    : timeline_(wiring.timeline),
      costs_(wiring.costs),
      local_memory_(wiring.local_memory),
      pool_(wiring.slots),
      timing_(wiring.model, wiring.link_delay_ns) {}

fabric::QueuePair* Nic::create_queue_pair(size_t work_requests) {
  if (work_requests > rnic::ring_entries) return nullptr;
  if (!control_) return &control_.emplace(local_memory_);
  return &page_pairs_.emplace_back(*this);
}

Nic::ControlPair::ControlPair(std::span<u8> local_memory)
    : requester_({device_, local_memory, slot_}, secure::require_cpu_engine()) {}

bool Nic::PagePair::post(std::span<const WorkRequest> chain) {
  if (chain.size() > pending_.size() - (posted_ - polled_)) return false;
  nic_.timeline_.work(nic_.costs_.post + (chain.size() - 1) * nic_.costs_.chained);
  for (const WorkRequest& request : chain) {
    execute(request);
    const u64 due_ns = nic_.timing_.due_ns(request, nic_.timeline_.now_ns());
    if (request.signaled) pending_[posted_++ % pending_.size()] = {request.id, due_ns};
  }
  return true;
}

// At once, since nobody looks at a frame or a slot until the completion.
void Nic::PagePair::execute(const WorkRequest& request) {
  if (request.opcode == Opcode::configure)
    contexts_[request.context] = {{request.tweak[0], request.tweak[1]}};
  const bool reading = request.opcode == Opcode::read;
  if (!reading && request.opcode != Opcode::write) return;
  if (reading) nic_.reading_ns_ += nic_.timing_.time_on_line_ns(request.length);

  SealedToken& slot = nic_.pool_[request.remote / secure::sealed_bytes];
  u8* local = &nic_.local_memory_[request.local];
  if (request.context != fabric::no_context) {
    Context& context = contexts_[request.context];
    if (!reading) slot = SealedToken::of(word_at(local), context.tweak);
    context.saw_intact_page = slot.is_intact(context.tweak);
    word_at(local) = slot.word;
  } else if (request.length == secure::sealed_bytes) {
    auto& staged = *reinterpret_cast<SealedToken*>(local);
    reading ? staged = slot : slot = staged;
  } else {
    reading ? word_at(local) = slot.word : slot.word = word_at(local);
  }
}

std::optional<fabric::Completion> Nic::PagePair::poll() {
  if (polled_ == posted_) return std::nullopt;
  const Pending oldest = pending_[polled_ % pending_.size()];
  if (oldest.due_ns > nic_.timeline_.now_ns()) {
    nic_.timeline_.poll_in_vain(oldest.due_ns);
    return std::nullopt;
  }
  ++polled_;
  nic_.timeline_.work(nic_.costs_.completion);
  return fabric::Completion{oldest.id, fabric::Status::success};
}

std::optional<fabric::ContextId> Nic::PagePair::create_context() {
  contexts_.emplace_back();
  return contexts_.size() - 1;
}

bool Nic::PagePair::context_saw_intact_page(fabric::ContextId context) {
  return std::exchange(contexts_[context].saw_intact_page, false);
}

}  // namespace farseal::model
