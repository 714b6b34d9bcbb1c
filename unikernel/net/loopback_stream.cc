#include "unikernel/net/loopback_stream.h"

#include "unikernel/net/stack.h"

namespace farseal::kernel {

void LoopbackStream::call(LoopbackStream& called) {
  peer_ = &called;
  called.peer_ = this;
}

void LoopbackStream::let_in() {
  was_open_ = peer_->was_open_ = true;
  peer_->tell();
}

void LoopbackStream::tell() const {
  if (observer_ != nullptr) observer_->refresh();
}

void LoopbackStream::close(int error) {
  if (!state().is_closed) error_ = error;
  tell();
}

// As on Linux, half of the buffers' sizes is taken to be overhead.
TcpStream::State LoopbackStream::state() const {
  const bool is_closed = error_ != 0 || (has_finished_ && peer_has_finished_);
  const size_t wanted = (send_buffer_bytes_ + (peer_ != nullptr ? peer_->receive_buffer_bytes_ : 0)) / 2;
  const size_t capacity = ByteQueue::allowance(wanted, 128 * kib);
  const size_t held = peer_ != nullptr ? peer_->received_.size() : 0;
  const size_t room = !was_open_ || is_closed || is_starved_ ? 0 : capacity - std::min(held, capacity);
  return {!was_open_ && !is_closed, was_open_, is_closed, peer_has_finished_, error_, received_.size(),
          ever_received_,           room,      capacity};
}

void LoopbackStream::consume(size_t bytes) {
  received_.drop(bytes);
  if (peer_ == nullptr) return;
  peer_->is_starved_ = false;
  peer_->tell();
}

i64 LoopbackStream::take(Transfer& transfer, size_t bytes) {
  ByteQueue fresh;
  const i64 error = fresh.take_some(transfer, bytes);
  const NetworkLocked locked;
  is_starved_ = error == -ENOBUFS && peer_ != nullptr && peer_->received_.size() > 0;
  if (error != 0) return is_starved_ ? 0 : error;
  if (has_finished_ || error_ != 0) {
    transfer.undo(fresh.size());  // that happened during a wait for a page
  } else if (peer_ == nullptr) {
    close(EPIPE);  // the write that draws the reset succeeds
  } else {
    peer_->ever_received_ += fresh.size();
    peer_->received_.append(fresh);
    peer_->tell();
  }
  return 0;
}

void LoopbackStream::finish() {
  has_finished_ = true;
  if (peer_ == nullptr) return;
  peer_->peer_has_finished_ = true;
  peer_->tell();
}

void LoopbackStream::abandon(bool reset) {
  if (peer_ == nullptr) return;
  peer_->peer_ = nullptr;
  peer_->is_starved_ = false;
  if (was_open_ && !reset && received_.size() == 0) return finish();
  peer_->close(!was_open_ ? ECONNREFUSED : has_finished_ ? EPIPE : ECONNRESET);
}

void LoopbackStream::tune(const SocketOptions& options) {
  send_buffer_bytes_ = options.send_buffer_bytes;
  receive_buffer_bytes_ = options.receive_buffer_bytes;
  tell();
  if (peer_ != nullptr) peer_->tell();
}

}  // namespace farseal::kernel
