#include "secure_path/page_queue.h"

namespace farseal::secure {

using fabric::Opcode;
using fabric::WorkRequest;

namespace {

// On the id of a request whose completion is not the end of its transfer.
constexpr u64 interim = u64{1} << 32;

}  // namespace

PageQueue::PageQueue(Platform& platform, fabric::Link& link, const KeyRing& keys, Route route, size_t depth,
                     u64 timeout_ns, Techniques techniques)
    : platform_(platform),
      link_(link),
      keys_(keys),
      route_(route),
      links_techniques_(link.offloads_in_hardware() ? techniques : Techniques{}),
      techniques_(link.offloads_in_hardware() ? Techniques{} : techniques),
      depth_(std::min(depth, max_depth)),
      queue_pair_(require_queue_pair(platform, link, depth_ * requests_per_offload)),
      patience_(patience_with(platform, link, timeout_ns)),
      records_(static_cast<Record*>(platform.allocate_table(depth_ * sizeof(Record)))) {
  const DmaBuffer staging =
      route.cpu != nullptr ? platform.allocate_dma(depth_ * staging_bytes) : DmaBuffer{};
  for (size_t index = 0; index < depth_; ++index) {
    Record& record = *new (&records_[index]) Record;
    if (route.cpu != nullptr) record.sealed = staging.at(index * staging_bytes);
    if (route.may_offload()) record.context = require_context(platform, queue_pair_);
    free_records_[free_count_++] = static_cast<u8>(index);
  }
}

void PageQueue::start(Opcode opcode, const PageTransfer& transfer) {
  if (idle()) patience_.renew();
  const RouteChooser::Choice choice = route_.crypto == Crypto::automatic
                                          ? chooser_.choose(depth_ - free_count_)
                                          : RouteChooser::Choice{route_.may_offload(), false};
  const u8 index = free_records_[--free_count_];
  Record& record = records_[index];
  record.transfer = transfer;
  record.opcode = opcode;
  record.offloaded = choice.offload;
  record.started_ns = choice.timed ? platform_.now_ns() : 0;
  record.bad_copies = 0;
  send(index);
}

void PageQueue::send(size_t index) {
  Record& record = records_[index];
  const PageTransfer& transfer = record.transfer;
  if (record.offloaded) {
    record.next_step = techniques_.pooling ? Step::configure : Step::create_context;
    return offload(index);
  }
  WorkRequest data = data_request(index);
  if (route_.cpu != nullptr) {
    data.local = record.sealed.address;
    // An engine reads each sealed byte once, so a slot that is in reach needs no copy.
    u8* slot = link_.in_reach(transfer.remote, sealed_bytes);
    record.sealed_at = slot != nullptr ? slot : record.sealed.data;
    data.length = slot != nullptr ? 0 : sealed_bytes;
    if (record.opcode == Opcode::write) {
      route_.cpu->seal(keys_.key(transfer.epoch), transfer.tweak, transfer.frame.data, record.sealed_at);
    }
  }
  post({&data, 1});
}

WorkRequest PageQueue::data_request(size_t index) const {
  const Record& record = records_[index];
  return {.id = index,
          .opcode = record.opcode,
          .context = record.offloaded ? record.context : fabric::no_context,
          .length = page_bytes,
          .local = record.transfer.frame.address,
          .remote = record.transfer.remote,
          .bad_copies = record.bad_copies};
}

// With all three techniques this is one post. Without one, it is called again after each interim completion.
void PageQueue::offload(size_t index) {
  Record& record = records_[index];
  auto chain = offload_chain(data_request(index), record.transfer.epoch, record.transfer.tweak);
  WorkRequest& configure = chain[0];
  configure.id |= interim;
  configure.techniques = links_techniques_;
  configure.signaled = !techniques_.unsignaled || !techniques_.batching;

  switch (std::exchange(record.next_step, Step::none)) {
    case Step::create_context:
      record.next_step = Step::configure;
      return post(std::array{
          WorkRequest{.id = configure.id, .opcode = Opcode::create_context, .context = record.context}});
    case Step::configure:
      if (techniques_.batching) return post(chain);
      record.next_step = Step::data;
      return post({&configure, 1});
    case Step::data:
      return post({&chain[1], 1});
    case Step::none:
      break;
  }
}

std::optional<PageQueue::Finished> PageQueue::finish_one() {
  if (idle()) return std::nullopt;
  while (const std::optional<fabric::Completion> completion =
             poll_or_stop(platform_, link_, queue_pair_, patience_, survives_nodes_)) {
    const size_t index = completion->id & ~interim;
    if ((completion->id & interim) != 0) {
      offload(index);
      continue;
    }
    Record& record = records_[index];
    const bool arrived = completion->status == fabric::Status::success;
    const bool intact = arrived && (record.opcode == Opcode::write || verify(record));
    if (arrived && !intact && completion->copy != 0) {  // the link fails the read once it has no other to try
      record.bad_copies |= completion->copy;
      send(index);
      continue;
    }
    if (record.started_ns != 0)
      chooser_.observe_latency(record.offloaded, platform_.now_ns() - record.started_ns);
    free_records_[free_count_++] = static_cast<u8>(index);
    return Finished{record.transfer, intact, record.offloaded, record.bad_copies, completion->status};
  }
  chooser_.observe_empty_poll();
  return std::nullopt;
}

bool PageQueue::verify(const Record& record) {
  const PageTransfer& transfer = record.transfer;
  if (record.offloaded) return queue_pair_.context_saw_intact_page(record.context);
  if (!route_.sealed()) return true;
  return route_.cpu->open(keys_.key(transfer.epoch), transfer.tweak, record.sealed_at, transfer.frame.data);
}

void PageQueue::post(std::span<const WorkRequest> chain) {
  if (!queue_pair_.post(chain)) platform_.stop(Text("a queue pair to ", link_.node_name(), " overflowed"));
}

}  // namespace farseal::secure
