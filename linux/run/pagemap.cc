#include "linux/run/pagemap.h"

#include <cerrno>

namespace farseal::run {
namespace {

using dilos::PageNumber;

constexpr u64 entry_present = u64{1} << 63;
constexpr u64 entry_swapped = u64{1} << 62;
constexpr u64 entry_write_protected = u64{1} << 57;  // by userfaultfd
constexpr u64 entry_soft_dirty = u64{1} << 55;

constexpr u64 page_is_written = 1 << 1;
constexpr u64 page_is_present = 1 << 3;
constexpr u64 page_is_swapped = 1 << 4;
constexpr u64 page_is_soft_dirty = 1 << 7;

struct Region {
  u64 start;
  u64 end;
  u64 categories;
};

// The regions that a request selects, within its limits.
class Selection {
 public:
  explicit Selection(const ScanRequest& request)
      : request_(request),
        pages_left_(request.most_pages != 0 ? request.most_pages : ~u64{0}),
        walk_end_(round_up(request.end, page_bytes)) {}

  // In order of address.
  void offer(u64 start, u64 end, u64 categories) {
    const u64 tested = categories ^ request_.inverted;
    if (is_full_ || start == end || (tested & request_.all_of) != request_.all_of ||
        (request_.any_of != 0 && (tested & request_.any_of) == 0))
      return;
    categories &= request_.returned;
    const bool extends =
        !regions_.empty() && regions_.back().end == start && regions_.back().categories == categories;
    const bool has_room = extends || regions_.size() < request_.most_regions;
    const u64 pages = has_room ? std::min((end - start) / page_bytes, pages_left_) : 0;
    const u64 reached = start + pages * page_bytes;
    if (pages > 0 && !extends) regions_.push_back({start, start, categories});
    if (pages > 0) regions_.back().end = reached;
    pages_left_ -= pages;
    is_full_ = reached < end || pages_left_ == 0;
    if (is_full_) walk_end_ = reached;
  }

  // A request that asks about PRESENT and not SWAPPED is right on a machine without swap, and must be here.
  u64 state_of_absent_pages() const {
    constexpr u64 either = page_is_present | page_is_swapped;
    const u64 selected = (request_.all_of | request_.any_of) & either;
    const u64 asked = selected != 0 ? selected : request_.returned & either;
    return asked == page_is_present ? page_is_present : page_is_swapped;
  }

  bool is_full() const { return is_full_; }
  u64 walk_end() const { return walk_end_; }
  const std::vector<Region>& regions() const { return regions_; }

 private:
  const ScanRequest& request_;
  u64 pages_left_;
  u64 walk_end_;
  std::vector<Region> regions_;
  bool is_full_ = false;
};

void offer_corrected(FaultServer& server, const Space& owner, const Region& region, Selection& selection) {
  u64 reached = region.start;
  const auto offer_as = [&](const Range& range, u64 added) {
    selection.offer(reached, range.address(), region.categories);
    reached = range.address() + range.bytes();
    selection.offer(range.address(), reached, region.categories | added);
  };
  for (const Range& part : owner.far.paged_within(owner.range_of(region.start, region.end - region.start))) {
    if ((region.categories & (page_is_present | page_is_swapped)) != 0) {
      offer_as(part, page_is_written);  // which only means that userfaultfd does not protect it
    } else {
      server.for_each_remote(part, [&](PageNumber page) {
        offer_as({page, page + 1}, selection.state_of_absent_pages() | page_is_written | page_is_soft_dirty);
      });
    }
  }
  selection.offer(reached, region.end, region.categories);
}

}  // namespace

// A page may have come or gone since the kernel looked. One that is empty now has only zeros to hide.
void correct_pagemap_entries(FaultServer& server, const Space& owner, u64 offset, Space& reader, u64 buffer,
                             u64 bytes) {
  std::array<u64, page_bytes / sizeof(u64)> entries{};
  for (u64 done = 0; done < bytes; done += page_bytes) {
    const u64 count = std::min(bytes - done, page_bytes) / sizeof(u64);
    const Range range = owner.range_of((offset + done) / sizeof(u64) * page_bytes, count * page_bytes);
    const std::vector<Range> parts = owner.far.paged_within(range);
    if (parts.empty() || !server.read(reader, buffer + done, entries.data(), count * sizeof(u64))) continue;
    for (const Range& part : parts) {
      for (PageNumber page = part.first; page < part.end; ++page) {
        u64& entry = entries[page - range.first];
        entry &= ~entry_write_protected;
        // A read does not say which of the two bits its caller tests.
        if ((entry & entry_present) == 0 && !server.is_empty(page))
          entry |= entry_present | entry_swapped | entry_soft_dirty;
      }
    }
    server.write(reader, buffer + done, entries.data(), count * sizeof(u64));
  }
}

void correct_mincore(FaultServer& server, Space& space, const Range& range, u64 answers) {
  std::array<u8, page_bytes> flags{};
  for (const Range& part : space.far.paged_within(range)) {
    for (PageNumber first = part.first; first < part.end; first += flags.size()) {
      const u64 count = std::min<u64>(part.end - first, flags.size());
      const u64 place = answers + (first - range.first);
      if (!server.read(space, place, flags.data(), count)) return;
      for (u64 index = 0; index < count; ++index) flags[index] |= server.is_empty(first + index) ? 0 : 1;
      server.write(space, place, flags.data(), count);
    }
  }
}

std::optional<i64> scan_pagemap(FaultServer& server, const Space& owner, int pagemap, Space& reader,
                                u64 request_address) {
  // The flags are for memory that the program's own userfaultfd watches, which is never far.
  ScanRequest request{};
  if (!server.read(reader, request_address, &request, sizeof(request)) || request.size != sizeof(request) ||
      request.flags != 0 || request.regions == 0 || request.most_regions == 0)
    return std::nullopt;

  server.quiesce();
  Selection selection(request);
  std::array<Region, 512> found{};
  ScanRequest all{sizeof(all),
                  0,
                  request.start,
                  request.end,
                  0,
                  reinterpret_cast<u64>(found.data()),
                  found.size(),
                  0,
                  0,
                  0,
                  0,
                  request.inverted | request.all_of | request.any_of | request.returned | page_is_present |
                      page_is_swapped};
  do {
    const int count = ioctl(pagemap, scan_ioctl, &all);
    if (count < 0) return -errno;
    for (const Region& region : std::span(found).first(count)) {
      if (!selection.is_full()) offer_corrected(server, owner, region, selection);
    }
    all.start = count > 0 ? std::max(all.walk_end, found[count - 1].end) : all.walk_end;
  } while (all.start < request.end && !selection.is_full());

  const u64 walk_end = selection.walk_end();
  const std::vector<Region>& regions = selection.regions();
  if (!server.write(reader, request.regions, regions.data(), regions.size() * sizeof(Region)) ||
      !server.write(reader, request_address + offsetof(ScanRequest, walk_end), &walk_end, sizeof(walk_end)))
    return -EFAULT;
  return regions.size();
}

}  // namespace farseal::run
