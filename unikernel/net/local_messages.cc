#include "unikernel/net/local_messages.h"

namespace farseal::kernel {
namespace {

constinit List<LocalMessage> discarded;
bool is_discarding;
constinit List<MessageHolder, &MessageHolder::in_passed> passed;
constinit List<MessageHolder, &MessageHolder::in_reached> reached;

MessageHolder* as_holder(File& file) {
  const bool is_holder = file.kind == File::Kind::socket && static_cast<Socket&>(file).domain == AF_UNIX;
  return is_holder ? static_cast<MessageHolder*>(&file) : nullptr;
}

}  // namespace

void LocalIdentity::refund(size_t bytes) {
  charged_bytes -= bytes;
  is_starved = false;
  if (socket != nullptr && (socket->events() & writable) != 0) notify(socket->watchers, writable);
}

void discard(LocalMessage* message) {
  if (message != nullptr) discarded.push_back(*message);
  if (std::exchange(is_discarding, true)) return;
  while (!discarded.empty()) delete discarded.pop_front();
  is_discarding = false;
}

MessageHolder::~MessageHolder() {
  passed.remove(*this);
  collect_cycles();
}

void MessageHolder::note_passing(const PassedFiles& files) {
  for (File* file : files.all()) {
    if (MessageHolder* holder = as_holder(*file); holder != nullptr && !holder->in_passed.is_listed)
      passed.push_back(*holder);
  }
}

template <void (*Action)(MessageHolder&)>
void MessageHolder::for_each_holder_in(const LocalMessage& message) {
  for (File* file : message.files.all()) {
    if (MessageHolder* holder = as_holder(*file)) Action(*holder);
  }
}

void MessageHolder::discount(MessageHolder& holder) { --holder.outside_references_; }

void MessageHolder::reach(MessageHolder& holder) {
  if (!holder.in_reached.is_listed) reached.push_back(holder);
}

// A reference that no passed socket's message accounts for is a descriptor's, a call's, or a message's in a
// socket that has never been passed. Whatever those lead to lives.
void MessageHolder::collect_cycles() {
  if (is_discarding) return;
  // One with no references is being destroyed, further up the stack.
  for (MessageHolder& holder : passed) {
    holder.outside_references_ = holder.references();
    if (holder.references() == 0) return;
  }
  for (const MessageHolder& holder : passed) holder.for_each_message(for_each_holder_in<discount>);
  for (MessageHolder& holder : passed) {
    if (holder.outside_references_ > 0) reach(holder);
  }
  for (const MessageHolder* holder = reached.front(); holder != nullptr; holder = holder->in_reached.next)
    holder->for_each_message(for_each_holder_in<reach>);
  for (MessageHolder& holder : passed) {
    if (!holder.in_reached.is_listed) holder.give_up_messages(discarded);
    reached.remove(holder);
  }
  discard(nullptr);
}

}  // namespace farseal::kernel
