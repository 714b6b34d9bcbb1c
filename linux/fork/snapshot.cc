#include "linux/fork/snapshot.h"

#include <sys/socket.h>

#include <cstring>

#include "linux/runtime.h"
#include "linux/spare_memory.h"

namespace farseal::linux_host {

Snapshot::Snapshot(Runtime& runtime, const dilos::Exclusive& exclusive, u64 space, posix::Descriptor socket)
    : runtime_(runtime), space_(space), socket_(std::move(socket)) {
  dilos::Pager& pager = runtime.pager();
  runtime.for_each_inherited_range([&](const FarRange& far) {
    pager.share_sealed(exclusive, far.pages.first, base() + far.pages.first, far.pages.pages());
  });
  // The child has these from Linux if they are present, and otherwise they are zeros.
  for (const auto& [page, period] : runtime.host().doubted()) pager.discard(base() + page, 1);
}

Snapshot::~Snapshot() {
  shutdown(descriptor(), SHUT_RDWR);
  thread_.joinable() ? thread_.join() : give_pages_back();
}

void Snapshot::serve() {
  thread_ = posix::start_quiet_thread("farseal-fork", [this] {
    answer_requests();
    give_pages_back();
  });
}

void Snapshot::answer_requests() {
  const SpareMemory contents(most_pages_per_request * page_bytes);
  for (PageRange range; receive_all(descriptor(), {reinterpret_cast<u8*>(&range), sizeof(range)});) {
    if (range.empty() || range.pages() > most_pages_per_request || range.end > all_pages.end) break;
    read(range, contents.data());
    if (!send_all(descriptor(), {contents.data(), range.bytes()})) break;
  }
  shutdown(descriptor(), SHUT_RDWR);
}

// Fetching the snapshot's own pages would make them resident, and so unreadable the next time.
void Snapshot::read(PageRange range, u8* contents) {
  const Runtime::Exclusive exclusive(runtime_);
  dilos::Pager& pager = runtime_.pager();
  constexpr PageNumber copy = ProcessHost::first_unmapped_page;
  pager.share_sealed(exclusive, base() + range.first, copy, range.pages());
  runtime_.host().unmapped_pages = contents;

  std::array<dilos::Fault, most_pages_per_request> faults{};
  size_t count = 0;
  for (u64 index = 0; index < range.pages(); ++index) {
    u8* place = contents + index * page_bytes;
    if (pager.state_of(copy + index) == dilos::PageState::remote) {
      faults[count++].page = copy + index;
    } else if (Origin* origin = runtime_.origin()) {
      origin->read(range.first + index, place);
    } else {
      std::memset(place, 0, page_bytes);
    }
  }
  for (dilos::Fault& fault : std::span(faults).first(count)) pager.begin(fault) || pager.advance(fault);
  for (dilos::Fault& fault : std::span(faults).first(count)) pager.busy_wait(fault);
  pager.discard(copy, range.pages());
}

void Snapshot::give_pages_back() {
  {
    const Runtime::Exclusive exclusive(runtime_);
    runtime_.pager().discard_with_tables(exclusive, base(), all_pages.end);
  }
  has_ended_ = true;
}

}  // namespace farseal::linux_host
