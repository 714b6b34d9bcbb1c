// Finds where a reply ends in a TCP stream, by the rule that a workload file gave for its request.
#pragma once

#include <array>
#include <string_view>

#include "base/bytes.h"

namespace farseal::loadgen {

inline constexpr size_t most_reply_bytes = 16 * mib;

// farseal_loadgen/own/reply_ends.py has the same layout.
struct EndRule {
  enum class Kind : u8 { ending, count, big_length, little_length, http, http_head, close, function };
  // Returns the length of the reply that starts the input, 0 if it cannot tell yet, or -1 if it is not one.
  using Function = long (*)(const char* input, size_t bytes);

  Kind kind;
  u8 width;   // of the ending, or of the length field
  u32 place;  // of the length field
  union {
    i64 bytes;  // the whole reply's, or what is added to the length field
    Function function;
  };
  std::array<char, 32> ending;
};
static_assert(sizeof(EndRule) == 48);

struct ReplyEnd {
  size_t bytes = 0;        // the reply's length, which may be more than has come; 0 if it is not yet known
  bool is_last = false;    // on its connection. If `bytes` stays 0, the reply ends when the connection does
  bool is_broken = false;  // no reply of this kind starts so
};

// The first `searched` bytes are those of the last call for this reply, which found no end.
ReplyEnd find_end(const EndRule& rule, std::string_view input, size_t searched = 0);

}  // namespace farseal::loadgen
