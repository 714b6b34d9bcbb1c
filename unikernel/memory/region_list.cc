#include "unikernel/memory/region_list.h"

#include <algorithm>
#include <array>

namespace farseal::kernel {

std::span<const Region> RegionList::overlapping(u64 start, u64 end) const {
  const std::span<const Region> regions = all();
  const auto first =
      std::partition_point(regions.begin(), regions.end(), [=](const Region& r) { return r.end <= start; });
  return {first, std::partition_point(first, regions.end(), [=](const Region& r) { return r.start < end; })};
}

const Region* RegionList::find(u64 address) const {
  const std::span<const Region> found = overlapping(address, address + 1);
  return found.empty() ? nullptr : found.data();
}

bool RegionList::covers(u64 start, u64 end) const {
  for (const Region& region : overlapping(start, end)) {
    if (region.start > start) return false;
    start = region.end;
  }
  return start >= end;
}

std::optional<u64> RegionList::find_gap(u64 bytes, u64 floor, u64 ceiling) const {
  for (auto below = overlapping(floor, ceiling); !below.empty(); below = below.first(below.size() - 1)) {
    if (fits_within(below.back().end, bytes, ceiling)) break;
    ceiling = below.back().start;
  }
  return fits_within(floor, bytes, ceiling) ? std::optional(ceiling - bytes) : std::nullopt;
}

void RegionList::erase(u64 start, u64 end) {
  const std::span<const Region> cut = overlapping(start, end);
  if (cut.empty() || start == end) return;
  std::array<Region, 2> kept;
  size_t kept_count = 0;
  if (cut.front().start < start) (kept[kept_count++] = cut.front()).end = start;
  if (cut.back().end > end) (kept[kept_count++] = cut.back()).start = end;
  splice(cut.data() - storage_.data(), cut.size(), std::span(kept).first(kept_count));
}

void RegionList::assign(Region region) {
  erase(region.start, region.end);
  size_t first = overlapping(0, region.start).size();
  size_t joined = 0;
  const auto alike = [&](const Region& other) {
    return other.protection == region.protection && other.shared == region.shared &&
           other.may_write == region.may_write && other.locking == region.locking &&
           other.grows_down == region.grows_down && other.file == region.file &&
           other.file_origin == region.file_origin;
  };
  if (first < count_ && storage_[first].start == region.end && alike(storage_[first])) {
    region.end = storage_[first].end;
    ++joined;
  }
  if (first > 0 && storage_[first - 1].end == region.start && alike(storage_[first - 1])) {
    region.start = storage_[--first].start;
    ++joined;
  }
  splice(first, joined, {&region, 1});
}

void RegionList::splice(size_t first, size_t removed, std::span<const Region> added) {
  Region* place = storage_.data() + first;
  const auto count = [this](std::span<const Region> changed, i64 sign) {
    for (const Region& region : changed) {
      mapped_bytes_ += sign * (region.end - region.start);
      if (region.is_locked()) locked_bytes_ += sign * (region.end - region.start);
    }
  };
  count({place, removed}, -1);
  count(added, 1);
  most_mapped_bytes_ = std::max(most_mapped_bytes_, mapped_bytes_);
  if (added.size() != removed) {
    __builtin_memmove(place + added.size(), place + removed, (count_ - first - removed) * sizeof(Region));
  }
  std::copy(added.begin(), added.end(), place);
  count_ = count_ - removed + added.size();
  ++generation_;
}

}  // namespace farseal::kernel
