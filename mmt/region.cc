#include "mmt/region.h"

#include "posix/threads.h"

namespace farseal::mmt {

Region::Region(const farseal_options& options) : runtime_(&options) {}

void Region::map(u64 bytes) { bytes_ = {static_cast<u8*>(runtime_.map(bytes)), bytes}; }

void Region::make_valid() {
  pager().forbid(nullptr, nullptr);
  state_ = State::valid;
}

// A local page may be writable, so none stays.
void Region::make_read_only(const char* why) {
  const posix::SignalsBlocked quiet;
  pager().forbid(nullptr, why);
  if (std::exchange(state_, State::read_only) == State::valid) pager().evict_all();
}

void Region::make_invalid(const char* why) {
  const posix::SignalsBlocked quiet;
  pager().forbid(why, why);
  state_ = State::invalid;
  pager().discard(first_page(), page_count());
  pager().keys().start_epoch();  // which wipes the last of those that had pages
}

SlotMover& Region::mover() {
  linux_host::Attachment& attachment = runtime_.attachment();
  if (!mover_) mover_.emplace(runtime_.platform(), attachment.link(), attachment.block().paging.timeout_ns);
  return *mover_;
}

}  // namespace farseal::mmt
