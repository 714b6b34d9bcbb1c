// /proc/PID/pagemap and mincore() show an evicted page as they do an untouched one. These show that it holds
// data, whether or not the reader allows for swap.
#pragma once

#include "linux/run/fault_server.h"

namespace farseal::run {

// `reader` has just read so many bytes into `buffer`, from that offset of the pagemap of `owner`.
void correct_pagemap_entries(FaultServer& server, const Space& owner, u64 offset, Space& reader, u64 buffer,
                             u64 bytes);
// mincore() has just answered for `range`, at the address `answers`.
void correct_mincore(FaultServer& server, Space& space, const Range& range, u64 answers);
// Does the ioctl for `reader`, and gives its result. Nothing if the kernel's own answer is right.
std::optional<i64> scan_pagemap(FaultServer& server, const Space& owner, int pagemap, Space& reader,
                                u64 request_address);

}  // namespace farseal::run
