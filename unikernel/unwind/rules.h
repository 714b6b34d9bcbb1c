// Runs a function's call-frame instructions (DWARF 5, section 6.4), to get from its frame to its caller's.
#pragma once

#include "unikernel/unwind/backtrace.h"
#include "unikernel/unwind/frame_table.h"

namespace farseal::unwind {

enum class Step : u8 { to_caller, outermost, no_rules, unreadable_stack };

// `address` is in the record's function, as linked. Only with `to_caller` are the registers changed.
Step step_out(const FunctionRecord& record, u64 address, Registers& registers, Program& program);

}  // namespace farseal::unwind
