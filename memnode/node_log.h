// The node's log on standard error, which never makes a tenant wait. Any thread may call anything.
#pragma once

#include <string>

#include "base/text.h"

namespace farseal::memnode {

// From now on a thread of its own writes the lines, and counts those that a blocked log has no room for. A
// node inside a benchmark or a test does without: its lines are written directly, and its refusals not at
// all.
void start_log();
// Waits up to a second for the lines to be written.
void flush_log();

// Anything in `line` that could act on a terminal or start another line becomes '?'.
void log_line(std::string_view line);

template <typename... Parts>
void log(const Parts&... parts) {
  log_line(BoundedText<1000>(parts...).view());
}

// Each has an allowance of lines, so that strangers cannot crowd out what tenants are refused.
enum class Peer : u8 { stranger, tenant };

// A line that is repeated is counted instead, and so is one beyond the allowance. The counts follow later.
void log_refusal(Peer peer, const Text& line);

}  // namespace farseal::memnode
