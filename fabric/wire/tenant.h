// What any tenant makes of its secret and of a node's answers, on Linux or in the unikernel.
#pragma once

#include "base/text.h"
#include "fabric/wire/messages.h"

namespace farseal::wire {

// From 32 or 64 hexadecimal digits in lower case.
[[nodiscard]] bool parse_secret(std::string_view digits, Block& secret);

// A clause about the node.
const char* describe(Reason reason);
// What follows the node's name.
const char* describe(Shortage shortage);

// Whether to ask again.
constexpr bool may_pass(Shortage shortage) {
  return shortage == Shortage::later || shortage == Shortage::contended;
}

// Clauses too; empty or null if the answer is sound.
Text fault_in(const Welcome& welcome, const Hello& hello);
const char* fault_in(const Grant& grant, const Ask& ask);

// Asking for an eighth more each time takes few round trips and wastes little.
u64 units_to_ask(u64 granted_units);

}  // namespace farseal::wire
