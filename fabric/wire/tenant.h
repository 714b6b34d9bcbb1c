// What any tenant makes of its secret and of a node's answers, on Linux or in the unikernel.
#pragma once

#include <string_view>

#include "fabric/wire/chunk_messages.h"

namespace farseal::wire {

// From 32 or 64 hexadecimal digits in lower case.
[[nodiscard]] bool parse_secret(std::string_view digits, Block& secret);

// A clause about the node.
const char* describe(Reason reason);
// The rest of a sentence that starts with the node's name.
const char* describe(Shortage shortage);

// Whether the shortage may end by itself, so that it is worth asking again.
constexpr bool may_pass(Shortage shortage) {
  return shortage == Shortage::later || shortage == Shortage::contended;
}

// These give a clause about the node, or null if its answer is sound.
const char* fault_in(const Grant& grant, const Ask& ask);
const char* fault_in(const Listing& listing, const Survey& survey);
const char* fault_in(const Reply& reply, u32 expected_serial);

// Asking for an eighth more each time takes few round trips and wastes little.
u64 units_to_ask(u64 granted_units);

}  // namespace farseal::wire
