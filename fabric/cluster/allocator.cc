#include "fabric/cluster/allocator.h"

#include <algorithm>

#include "fabric/tcp/control_socket.h"
#include "fabric/tcp/tcp_transport.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

using wire::Handle;
using wire::Message;

// Few enough that the requests fit the socket while nobody reads their answers.
constexpr size_t most_at_once = 64;

template <typename Item, typename Visit>
void in_batches(std::span<const Item> handles, Visit visit) {
  for (size_t start = 0; start < handles.size(); start += most_at_once)
    visit(handles.subspan(start, std::min(most_at_once, handles.size() - start)));
}

}  // namespace

template <typename Request>
std::vector<wire::Chunk> Allocator::ask_cpu(std::span<const Request> requests,
                                            const posix::Deadline& deadline) {
  std::vector<wire::Chunk> answers;
  in_batches(requests, [&](std::span<const Request> batch) {
    std::vector<Message> messages;
    std::ranges::transform(batch, std::back_inserter(messages), Message::of<Request>);
    std::ranges::transform(session_.exchange_all(messages, deadline), std::back_inserter(answers),
                           expect<wire::Chunk>);
  });
  return answers;
}

bool Allocator::open(const posix::Deadline& deadline) {
  allocating_.socket.reset();
  freeing_.socket.reset();
  if (!was_opened_)
    was_opened_ = expect<wire::Opened>(session_.exchange(Message::of(terms_), deadline)).accepted != 0;
  return was_opened_;
}

void Allocator::settle_some(const posix::Deadline& deadline) {
  if (!survey_) return;
  const auto listing = expect<wire::Listing>(session_.exchange(Message::of(*survey_), deadline));
  if (const char* fault = wire::fault_in(listing, *survey_)) posix::fail(fault);
  std::vector<Handle> unknown;
  std::ranges::copy_if(listing.handles, std::back_inserter(unknown),
                       [this](Handle handle) { return handle != 0 && !holds(handle); });
  free_by_request(unknown, deadline);
  survey_->from = listing.next;
  if (listing.next == 0) survey_.reset();
}

void Allocator::trigger(Line& line, std::span<const Handle> messages, std::span<wire::Chunk> answers,
                        const posix::Deadline& deadline) {
  if (line.socket.get() < 0) {
    line.socket.reset(attach_tcp(session_.dial(line.channel, deadline)));
    line.serial = 0;
  }
  std::vector<u8> bytes;
  for (u32 serial = line.serial; const Handle& message : messages) {
    const wire::Request request{wire::Operation::send, serial++, 0, sizeof(message), 0};
    for (const std::span<const u8> part : {wire::bytes_of(request), wire::bytes_of(message)})
      bytes.insert(bytes.end(), part.begin(), part.end());
  }
  posix::send_all(line.socket.get(), bytes, deadline);

  const size_t reply_bytes = sizeof(wire::Reply) + (answers.empty() ? 0 : sizeof(wire::Chunk));
  bytes.resize(messages.size() * reply_bytes);
  posix::receive_exactly(line.socket.get(), bytes, deadline);
  for (size_t index = 0; index < messages.size(); ++index) {
    wire::Reply reply{};
    std::memcpy(&reply, &bytes[index * reply_bytes], sizeof(reply));
    if (const char* fault = wire::fault_in(reply, line.serial++)) posix::fail(fault);
    if (!answers.empty())
      std::memcpy(&answers[index], &bytes[index * reply_bytes + sizeof(reply)], sizeof(wire::Chunk));
  }
}

Allocator::Supply Allocator::allocate(u64 count, const posix::Deadline& deadline) {
  std::vector<wire::Chunk> answers(std::min(count, most_at_once));
  const auto earlier_doubt = std::exchange(survey_, wire::Survey{});
  if (uses_chains_) {
    trigger(allocating_, std::vector<Handle>(answers.size()), answers, deadline);
  } else {
    answers = ask_cpu<wire::Allocate>(std::vector<wire::Allocate>(answers.size()), deadline);
  }
  Supply supply;
  for (const wire::Chunk& chunk : answers) {
    if ((chunk.handle == 0) == (chunk.shortage == wire::Shortage::none) || holds(chunk.handle))
      posix::fail("it granted something that was not asked for");
    if (chunk.handle != 0) supply.chunks.push_back(chunk);
    if (chunk.handle == 0) supply.shortage = chunk.shortage;
  }
  for (const wire::Chunk& chunk : supply.chunks) held_.insert(chunk.handle);
  survey_ = earlier_doubt;
  const bool lacks_memory =
      supply.shortage != wire::Shortage::none && supply.shortage != wire::Shortage::registration;
  if (lacks_memory && is_in_doubt()) supply.shortage = wire::Shortage::later;
  return supply;
}

void Allocator::free_by_request(std::span<const Handle> handles, const posix::Deadline& deadline) {
  std::vector<wire::Free> requests;
  for (const Handle handle : handles) requests.push_back({handle, 0});
  ask_cpu<wire::Free>(requests, deadline);
}

void Allocator::free(std::span<const Handle> handles, const posix::Deadline& deadline) {
  std::vector<Handle> by_chain;
  std::vector<Handle> by_request;
  for (const Handle handle : handles) {
    if (held_.erase(handle) != 0)
      (off_chains_.erase(handle) == 0 && uses_chains_ ? by_chain : by_request).push_back(handle);
  }
  const auto earlier_doubt = std::exchange(survey_, wire::Survey{});
  in_batches<Handle>(by_chain,
                     [&](std::span<const Handle> batch) { trigger(freeing_, batch, {}, deadline); });
  free_by_request(by_request, deadline);
  survey_ = earlier_doubt;
}

void Allocator::disown(std::span<const Handle> handles) {
  for (const Handle handle : handles) {
    held_.erase(handle);
    off_chains_.erase(handle);
  }
  survey_.emplace();
}

u32 Allocator::bind(Handle handle, u32 channel, const posix::Deadline& deadline) {
  const auto chunk =
      expect<wire::Chunk>(session_.exchange(Message::of(wire::Bind{handle, channel}), deadline));
  if (chunk.handle != handle || chunk.key == 0)
    posix::fail("it cannot bind a memory window (its log says why)");
  return chunk.key;
}

void Allocator::offer(std::span<const wire::Offer> offers, const posix::Deadline& deadline) {
  for (const wire::Offer& each : offers) off_chains_.insert(each.handle);
  ask_cpu(offers, deadline);
}

std::vector<wire::Chunk> Allocator::claim(std::span<const wire::Claim> claims,
                                          const posix::Deadline& deadline) {
  const auto earlier_doubt = std::exchange(survey_, wire::Survey{});
  std::vector<wire::Chunk> chunks = ask_cpu(claims, deadline);
  for (const wire::Chunk& chunk : chunks) {
    if (chunk.handle == 0) continue;
    held_.insert(chunk.handle);
    off_chains_.insert(chunk.handle);
  }
  survey_ = earlier_doubt;
  return chunks;
}

}  // namespace farseal::fabric
