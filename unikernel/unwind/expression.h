// The DWARF expressions of signal frames, PLTs, realigned stacks and hand-written cipher code.
#pragma once

#include <optional>

#include "unikernel/unwind/backtrace.h"
#include "unikernel/unwind/cursor.h"

namespace farseal::unwind {

// `initial` starts on the stack. Gives nothing for a failed read or an operation that such code does not use;
// branches are among those, so it always ends.
std::optional<u64> evaluate(Cursor expression, std::optional<u64> initial, const Registers& registers,
                            Program& program);

}  // namespace farseal::unwind
