// Runs of neighbouring pages in this process.
#pragma once

#include <algorithm>

#include "dilos/host.h"

namespace farseal::linux_host {

using dilos::PageNumber;

struct PageRange {
  PageNumber first = 0;
  PageNumber end = 0;

  // The pages that those bytes touch.
  static PageRange of(u64 address, u64 bytes) {
    if (bytes == 0) return {};
    return {address / page_bytes, (address + std::min(bytes - 1, ~address)) / page_bytes + 1};
  }
  static PageRange of(const volatile void* start, u64 bytes) {
    return of(reinterpret_cast<u64>(start), bytes);
  }
  static PageRange one(PageNumber page) { return {page, page + 1}; }

  bool empty() const { return first >= end; }
  u64 pages() const { return end - first; }
  u64 bytes() const { return pages() * page_bytes; }
  u64 address() const { return first * page_bytes; }
  u8* start() const { return reinterpret_cast<u8*>(address()); }
  bool contains(PageNumber page) const { return page >= first && page < end; }
  PageRange within(PageRange other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
};

}  // namespace farseal::linux_host
