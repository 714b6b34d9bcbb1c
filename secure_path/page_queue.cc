#include "secure_path/page_queue.h"

namespace farseal::secure {

using fabric::Opcode;
using fabric::WorkRequest;

PageQueue::PageQueue(Platform& platform, fabric::Link& link, const KeyRing& keys, Route route, size_t depth,
                     u64 timeout_ns)
    : platform_(platform),
      link_(link),
      keys_(keys),
      route_(route),
      depth_(std::min(depth, max_depth)),
      queue_pair_(require_queue_pair(platform, link, depth_ * requests_per_offload)),
      patience_(platform, timeout_ns),
      records_(static_cast<Record*>(platform.allocate_table(depth_ * sizeof(Record)))) {
  constexpr size_t staging_bytes = round_up(sealed_bytes, cache_line_bytes);
  const DmaBuffer staging =
      route.cpu != nullptr ? platform.allocate_dma(depth_ * staging_bytes) : DmaBuffer{};
  for (size_t index = 0; index < depth_; ++index) {
    Record& record = *new (&records_[index]) Record;
    if (route.cpu != nullptr) record.sealed = staging.at(index * staging_bytes);
    if (route.offloaded()) record.context = require_context(platform, queue_pair_);
    free_records_[free_count_++] = static_cast<u8>(index);
  }
}

void PageQueue::start(Opcode opcode, const PageTransfer& transfer) {
  if (idle()) patience_.renew();
  const u8 index = free_records_[--free_count_];
  Record& record = records_[index];
  record.transfer = transfer;
  record.opcode = opcode;

  WorkRequest data{.id = index,
                   .opcode = opcode,
                   .context = record.context,
                   .length = page_bytes,
                   .local = transfer.frame.address,
                   .remote = transfer.remote};
  if (route_.offloaded()) return post(offload_chain(data, transfer.epoch, transfer.tweak));
  if (route_.cpu != nullptr) {
    data.local = record.sealed.address;
    data.length = sealed_bytes;
    if (opcode == Opcode::write) {
      route_.cpu->seal(keys_.key(transfer.epoch), transfer.tweak, transfer.frame.data, record.sealed.data);
    }
  }
  post({&data, 1});
}

std::optional<PageQueue::Finished> PageQueue::finish_one() {
  if (idle()) return std::nullopt;
  const std::optional<u64> index = poll_or_stop(platform_, link_, queue_pair_, patience_);
  if (!index) return std::nullopt;
  const Record& record = records_[*index];
  const bool intact = record.opcode == Opcode::write || verify(record);
  free_records_[free_count_++] = static_cast<u8>(*index);
  return Finished{record.transfer, intact};
}

bool PageQueue::verify(const Record& record) {
  const PageTransfer& transfer = record.transfer;
  if (route_.offloaded()) return queue_pair_.context_saw_intact_page(record.context);
  if (!route_.sealed()) return true;
  return route_.cpu->open(keys_.key(transfer.epoch), transfer.tweak, record.sealed.data, transfer.frame.data);
}

void PageQueue::post(std::span<const WorkRequest> chain) {
  if (!queue_pair_.post(chain)) platform_.stop(Text("a queue pair to ", link_.node_name(), " overflowed"));
}

}  // namespace farseal::secure
