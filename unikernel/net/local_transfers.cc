#include "unikernel/net/local_socket.h"

namespace farseal::kernel {
namespace {

bool is_same(const ucred& one, const ucred& other) { return one.uid == other.uid && one.gid == other.gid; }

}  // namespace

size_t LocalSocket::capacity() const { return ByteQueue::allowance(options.send_buffer_bytes, 64 * kib); }

size_t LocalSocket::room() const {
  return own_->is_starved ? 0 : capacity() - std::min(capacity(), own_->charged_bytes);
}

bool LocalSocket::is_full_for(const LocalSocket& sender) const {
  constexpr size_t most_datagrams = 512;
  return peer() != &sender && (messages_.size() >= most_datagrams || queued_bytes_ >= mib);
}

u32 LocalSocket::events() {
  u32 events = (error_ != 0 ? POLLERR : 0) | (messages_.empty() && backlog_.empty() ? 0 : readable);
  if (reads_no_more_) events |= readable | POLLRDHUP | (writes_no_more_ ? POLLHUP : 0);
  if (is_listening_) return events;
  if (!peer_ && style != SOCK_DGRAM) events |= POLLHUP;
  if (peer() == nullptr || !peer()->is_full_for(*this))
    return events | (room() > capacity() / 2 ? writable : 0);
  wait_for_room(*peer());
  return events;
}

std::optional<u64> LocalSocket::unread_bytes() {
  if (is_listening_) return std::nullopt;
  return style != SOCK_DGRAM || messages_.empty() ? queued_bytes_ : messages_.front()->bytes.size();
}

i64 LocalSocket::choose_target(const Transfer& transfer, LocalSocket*& target) {
  target = peer();
  if (style == SOCK_DGRAM && transfer.peer.size != 0) {
    if (const i64 error = find_target(transfer.peer, target)) return error;
  } else if (style == SOCK_STREAM && transfer.peer.size != 0) {
    return peer_ ? -EISCONN : -EOPNOTSUPP;
  } else if (!peer_) {
    return -ENOTCONN;
  }
  if (style != SOCK_STREAM && error_ != 0) return -take_error();
  if (writes_no_more_) return -EPIPE;
  if (target == nullptr) {
    peer_ = nullptr;  // only a datagram socket comes here, since the others have been shut down
    return -ECONNREFUSED;
  }
  if (target->peer_ && target->peer() != this) return -EPERM;
  return target->reads_no_more_ ? -EPIPE : 0;
}

void LocalSocket::enqueue(LocalMessage& message) {
  queued_bytes_ += message.bytes.size();
  note_passing(message.files);
  LocalMessage* last = style == SOCK_STREAM ? messages_.back() : nullptr;
  if (last != nullptr && last->files.empty() && message.files.empty() &&
      is_same(last->credentials, message.credentials)) {
    last->bytes.append(message.bytes);
    // Its overhead is given back in silence, since this write has made no room.
    std::exchange(message.sender, nullptr)->charged_bytes -= sizeof(LocalMessage);
    discard(&message);
  } else {
    messages_.push_back(message);
  }
  notify(watchers, readable);
}

// A datagram, or as much of a stream as there is room for.
i64 LocalSocket::send_message(Transfer& transfer) {
  constexpr size_t datagram_overhead = 32;  // as on Linux
  LocalSocket* target = nullptr;
  if (const i64 error = choose_target(transfer, target)) return error;
  const bool is_stream = style == SOCK_STREAM;
  if (is_stream && transfer.left() == 0) return 0;
  if (!is_stream && transfer.left() + datagram_overhead > static_cast<size_t>(options.send_buffer_bytes))
    return -EMSGSIZE;
  if (target->is_full_for(*this)) wait_for_room(*target);
  if (target->is_full_for(*this) || room() == 0) return -EAGAIN;
  const Ref<LocalIdentity> receiver = target->own_;
  auto* message = new LocalMessage;
  const i64 error = message == nullptr ? -ENOBUFS
                    : is_stream        ? message->bytes.take_some(transfer, std::min(transfer.left(), room()))
                                       : message->bytes.take(transfer, transfer.left());
  // The target may have gone during a wait for a page.
  target = static_cast<LocalSocket*>(receiver->socket);
  if (error != 0 || target == nullptr || target->reads_no_more_) {
    if (error == 0) transfer.undo(message->bytes.size());
    discard(message);
    own_->is_starved = error == -ENOBUFS && own_->charged_bytes > 0;
    if (error != 0) return own_->is_starved ? -EAGAIN : error;
    return style == SOCK_DGRAM && target == nullptr ? -ECONNREFUSED : -EPIPE;
  }
  message->credentials = own_credentials(false);
  message->sender = own_;
  own_->charged_bytes += message->bytes.size() + sizeof(LocalMessage);
  if (Ancillary* ancillary = transfer.ancillary) {
    message->credentials = ancillary->credentials.value_or(message->credentials);
    message->files.swap(ancillary->files);
  }
  target->enqueue(*message);
  return 0;
}

i64 LocalSocket::write(Transfer& transfer) {
  const Turn turn(writing_);
  if (style != SOCK_STREAM) transfer.flags |= MSG_NOSIGNAL;
  if (style != SOCK_STREAM && options.pass_credentials != 0) bind_to_any_name();
  i64 error = send_message(transfer);
  while (error == 0 && transfer.left() > 0) error = send_message(transfer);
  return error;
}

// Gives the reader all that comes with the message's bytes.
void LocalSocket::hand_over(LocalMessage& message, Transfer& transfer) {
  if (message.sender->has_name()) transfer.peer = message.sender->name;
  Ancillary unheard;
  Ancillary& ancillary = transfer.ancillary != nullptr ? *transfer.ancillary : unheard;
  ancillary.credentials = message.credentials;
  if ((transfer.flags & MSG_PEEK) == 0) return ancillary.files.swap(message.files);
  for (File* file : message.files.all()) ancillary.has_lost_files |= !ancillary.files.add(*file);
}

void LocalSocket::consume(LocalMessage& message, size_t bytes) {
  queued_bytes_ -= bytes;
  message.bytes.drop(bytes);
  const Ref<LocalIdentity> sender = message.sender;
  if (message.bytes.size() == 0) discard(messages_.pop_front());
  sender->refund(bytes);
  tell_of_room();
}

// As on Linux, a read ends with the bytes that came with files, and before those of another sender.
i64 LocalSocket::read_stream(Transfer& transfer) {
  const ucred sender = messages_.front()->credentials;
  for (LocalMessage* message = messages_.front(); message != nullptr && transfer.left() > 0;) {
    if (options.pass_credentials != 0 && !is_same(message->credentials, sender)) break;
    const size_t bytes = std::min(message->bytes.size(), transfer.left());
    if (!message->bytes.give(transfer, bytes)) return -EFAULT;
    const bool is_last = !message->files.empty() || bytes < message->bytes.size();
    if (!message->files.empty()) transfer.datagram_bytes = transfer.done();  // which ends MSG_WAITALL
    hand_over(*message, transfer);
    LocalMessage* next = is_last ? nullptr : message->link.next;
    if ((transfer.flags & MSG_PEEK) == 0) consume(*message, bytes);
    message = next;
  }
  return 0;
}

i64 LocalSocket::read(Transfer& transfer) {
  if (transfer.left() == 0 && transfer.ancillary == nullptr)
    return 0;  // read(), unlike recv(), takes nothing
  const Turn turn(reading_);
  if (!peer_ && style != SOCK_DGRAM) return style == SOCK_STREAM ? -EINVAL : -ENOTCONN;
  if (error_ != 0 && transfer.done() == 0 && (style != SOCK_STREAM || messages_.empty()))
    return -take_error();
  if (messages_.empty()) {
    return reads_no_more_ && (may_wait(transfer) || style != SOCK_DGRAM) ? 0 : -EAGAIN;
  }
  if (style == SOCK_STREAM) return read_stream(transfer);
  LocalMessage& message = *messages_.front();
  transfer.datagram_bytes = message.bytes.size();
  const bool given = message.bytes.give(transfer, std::min(message.bytes.size(), transfer.left()));
  hand_over(message, transfer);
  if ((transfer.flags & MSG_PEEK) == 0) consume(message, message.bytes.size());
  return given ? 0 : -EFAULT;
}

void LocalSocket::for_each_message(Visit visit) const {
  for (const LocalMessage& message : messages_) visit(message);
  for (const LocalSocket& unaccepted : backlog_) {
    for (const LocalMessage& message : unaccepted.messages_) visit(message);
  }
}

void LocalSocket::give_up_messages(List<LocalMessage>& messages) {
  const auto empty = [&](LocalSocket& socket) {
    while (LocalMessage* message = socket.messages_.pop_front()) messages.push_back(*message);
    socket.queued_bytes_ = 0;
  };
  empty(*this);
  for (LocalSocket& unaccepted : backlog_) empty(unaccepted);
}

}  // namespace farseal::kernel
