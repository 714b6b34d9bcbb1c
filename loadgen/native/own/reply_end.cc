#include "loadgen/native/own/reply_end.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace farseal::loadgen {
namespace {

using std::string_view;

constexpr size_t nowhere = string_view::npos;
constexpr ReplyEnd broken{.is_broken = true};

ReplyEnd end_by_length(const EndRule& rule, string_view input) {
  const size_t header_bytes = size_t{rule.place} + rule.width;
  if (input.size() < header_bytes) return {};
  u64 length = 0;
  for (size_t index = 0; index < rule.width; ++index) {
    const size_t place = rule.kind == EndRule::Kind::big_length ? index : rule.width - 1 - index;
    length = length << 8 | static_cast<u8>(input[rule.place + place]);
  }
  const i64 bytes = static_cast<i64>(std::min<u64>(length, gib)) + rule.bytes;
  return bytes < static_cast<i64>(header_bytes) ? broken : ReplyEnd{static_cast<size_t>(bytes)};
}

// The number that starts the text, after any blanks. A huge one is capped, so that sums cannot overflow.
std::optional<size_t> number_in(string_view text, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  size_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number, base).ec != std::errc()) return std::nullopt;
  return std::min<size_t>(number, gib);
}

// Takes the line at `place`, without its LF or CRLF. Gives nothing if it is not whole.
std::optional<string_view> take_line(string_view input, size_t& place) {
  const size_t end = input.find('\n', place);
  if (end == nowhere) return std::nullopt;
  string_view line = input.substr(place, end - place);
  if (line.ends_with('\r')) line.remove_suffix(1);
  place = end + 1;
  return line;
}

// `start` is in lower case.
bool starts_in_any_case(string_view text, string_view start) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return std::ranges::equal(text.substr(0, start.size()), start, {}, lower);
}

bool has_in_any_case(string_view text, string_view word) {
  for (; !text.empty(); text.remove_prefix(1)) {
    if (starts_in_any_case(text, word)) return true;
  }
  return false;
}

ReplyEnd end_of_chunks(string_view input, size_t place, bool is_last) {
  while (const std::optional<string_view> line = take_line(input, place)) {
    const std::optional<size_t> bytes = number_in(*line, 16);
    if (!bytes) return broken;
    if (*bytes == 0) {
      while (const std::optional<string_view> trailer = take_line(input, place)) {
        if (trailer->empty()) return {place, is_last};
      }
      break;
    }
    place += *bytes;
    if (!take_line(input, place)) break;
  }
  return {};
}

// RFC 9112, section 6.3. Interim responses (1xx) count as a part of the final one.
ReplyEnd end_of_http(string_view input, bool is_to_head) {
  constexpr string_view version = "HTTP/1.";
  constexpr string_view length_field = "content-length:";
  for (size_t place = 0;;) {
    if (!version.starts_with(input.substr(place, version.size()))) return broken;
    std::optional<string_view> line = take_line(input, place);
    if (!line) return {};
    const std::optional<size_t> status = number_in(line->substr(std::min(line->find(' '), line->size())), 10);
    if (!status) return broken;
    bool is_last = line->starts_with("HTTP/1.0");
    bool is_chunked = false;
    std::optional<size_t> length;
    while ((line = take_line(input, place)) && !line->empty()) {
      if (starts_in_any_case(*line, length_field)) {
        length = number_in(line->substr(length_field.size()), 10);
        if (!length) return broken;
      } else if (starts_in_any_case(*line, "transfer-encoding:")) {
        is_chunked = has_in_any_case(*line, "chunked");
      } else if (starts_in_any_case(*line, "connection:")) {
        is_last = has_in_any_case(*line, "close") || (is_last && !has_in_any_case(*line, "keep-alive"));
      }
    }
    if (!line) return {};
    if (*status < 200) continue;
    if (is_to_head || *status == 204 || *status == 304) return {place, is_last};
    if (is_chunked) return end_of_chunks(input, place, is_last);
    return length ? ReplyEnd{place + *length, is_last} : ReplyEnd{0, true};
  }
}

}  // namespace

ReplyEnd find_end(const EndRule& rule, string_view input, size_t searched) {
  using enum EndRule::Kind;
  switch (rule.kind) {
    case ending: {
      const size_t from = searched - std::min<size_t>(searched, rule.width);
      const size_t place = input.find(string_view(rule.ending.data(), rule.width), from);
      return {place == nowhere ? 0 : place + rule.width};
    }
    case count:
      return {static_cast<size_t>(rule.bytes)};
    case big_length:
    case little_length:
      return end_by_length(rule, input);
    case http:
    case http_head:
      return end_of_http(input, rule.kind == http_head);
    case close:
      return {0, true};
    case function: {
      const long bytes = rule.function(input.data(), input.size());
      return bytes < 0 ? broken : ReplyEnd{static_cast<size_t>(bytes)};
    }
  }
  return broken;
}

}  // namespace farseal::loadgen
