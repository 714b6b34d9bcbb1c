#include "fabric/packets/datagram_batch.h"

#include <netinet/udp.h>

#include <cerrno>
#include <utility>

namespace farseal::udp {
namespace {

constexpr size_t longest_message = 65'000;  // with its headers, it must fit in one IP packet

}  // namespace

void allow_coalescing(int socket, bool allowed) {
  const int value = allowed ? 1 : 0;
  setsockopt(socket, SOL_UDP, UDP_GRO, &value, sizeof(value));  // a kernel that refuses does not coalesce
}

ReceiveBatch::ReceiveBatch(size_t capacity)
    : messages_(capacity), buffers_(std::make_unique_for_overwrite<MessageBuffer[]>(capacity)) {
  for (size_t index = 0; index < capacity; ++index) reset(index);
}

int ReceiveBatch::receive(int socket, int flags) {
  for (int index = 0; index < received_; ++index) reset(index);
  return received_ = recvmmsg(socket, messages_.data(), messages_.size(), flags | MSG_DONTWAIT, nullptr);
}

Datagrams ReceiveBatch::datagrams(size_t index) const {
  const std::span<const u8> bytes(buffers_[index].data.data(), messages_[index].msg_len);
  const int segment_bytes = find_control<int>(message(index), SOL_UDP, UDP_GRO).value_or(0);
  return {bytes, segment_bytes > 0 ? static_cast<size_t>(segment_bytes) : bytes.size()};
}

void ReceiveBatch::reset(size_t index) {
  MessageBuffer& buffer = buffers_[index];
  buffer.vector = {buffer.data.data(), buffer.data.size()};
  messages_[index].msg_hdr = buffer.header();
}

SendBatch::SendBatch(int socket, size_t capacity)
    : socket_(socket),
      messages_(capacity),
      buffers_(std::make_unique_for_overwrite<MessageBuffer[]>(capacity)),
      contents_(capacity),
      flows_(capacity) {
  // A kernel that does not know the option would ignore it in a message, and send one long datagram.
  const int off = 0;
  if (setsockopt(socket, SOL_UDP, UDP_SEGMENT, &off, sizeof(off)) == 0) longest_segment_ = longest_message;
}

msghdr* SendBatch::add(std::span<const u8> datagram, u64 flow) {
  size_t past_latest = count_;
  while (past_latest > 0 && flows_[past_latest - 1] != flow) --past_latest;
  const bool joins = past_latest > 0 && can_join(past_latest - 1, datagram.size());
  const size_t index = joins ? past_latest - 1 : count_++;
  MessageBuffer& buffer = buffers_[index];
  msghdr& message = messages_[index].msg_hdr;
  Datagrams& content = contents_[index];
  if (!joins) {
    message = buffer.header();
    message.msg_namelen = 0;
    message.msg_controllen = 0;
    content = {{}, datagram.size()};
    flows_[index] = flow;
  } else if (content.bytes.size() == content.segment_bytes) {
    add_control(message, SOL_UDP, UDP_SEGMENT, static_cast<u16>(content.segment_bytes));
  }
  copy_bytes(datagram, &buffer.data[content.bytes.size()]);
  content.bytes = {buffer.data.data(), content.bytes.size() + datagram.size()};
  buffer.vector = {buffer.data.data(), content.bytes.size()};
  return joins ? nullptr : &message;
}

bool SendBatch::can_join(size_t index, size_t bytes) const {
  const auto [joined, segment_bytes] = contents_[index];
  return bytes > 0 && bytes <= segment_bytes && segment_bytes <= longest_segment_ &&
         joined.size() + bytes <= std::min(longest_message, most_segments * segment_bytes) &&
         joined.size() % segment_bytes == 0;
}

SendBatch::Attempt SendBatch::send() {
  started_ = true;
  if (splitting_) return send_one_segment();
  const size_t tried = count_ - next_;
  const int sent = sendmmsg(socket_, &messages_[next_], tried, MSG_DONTWAIT);
  if (sent > 0) {
    const Attempt attempt{std::span(contents_).subspan(next_, sent), std::cmp_less(sent, tried), 0};
    pass(sent);
    return attempt;
  }
  // A device with no checksum offload cannot segment, nor can a path whose MTU is below a segment.
  const int error = errno;
  splitting_ = contents_[next_].count() > 1 && (error == EIO || error == EINVAL || error == EMSGSIZE);
  if (!splitting_) return {{}, true, error};
  messages_[next_].msg_hdr.msg_controllen -= CMSG_SPACE(sizeof(u16));  // add() put UDP_SEGMENT last
  return {{}, true, 0};
}

SendBatch::Attempt SendBatch::send_one_segment() {
  Datagrams& rest = contents_[next_];
  sent_segment_ = {rest[0], rest.segment_bytes};
  buffers_[next_].vector = {const_cast<u8*>(sent_segment_.bytes.data()), sent_segment_.bytes.size()};
  if (sendmsg(socket_, &messages_[next_].msg_hdr, MSG_DONTWAIT) < 0) return {{}, true, errno};
  // Only this success shows that segmenting was to blame, and not the destination.
  longest_segment_ = std::min(longest_segment_, rest.segment_bytes - 1);
  rest.bytes = rest.bytes.subspan(sent_segment_.bytes.size());
  if (rest.bytes.empty()) pass(1);
  return {{&sent_segment_, 1}, false, 0};
}

size_t SendBatch::drop_next() {
  const size_t datagrams = contents_[next_].count();
  pass(1);
  return datagrams;
}

void SendBatch::pass(size_t messages) {
  splitting_ = false;
  next_ += messages;
  if (next_ < count_) return;
  next_ = count_ = 0;
  started_ = false;
}

}  // namespace farseal::udp
