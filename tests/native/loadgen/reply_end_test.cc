#include "loadgen/native/own/reply_end.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <string>

namespace farseal::loadgen {
namespace {

using namespace std::string_literals;
using enum EndRule::Kind;

EndRule rule_of(EndRule::Kind kind, u8 width = 0, u32 place = 0, i64 bytes = 0) {
  EndRule rule{};
  rule.kind = kind;
  rule.width = width;
  rule.place = place;
  rule.bytes = bytes;
  return rule;
}

EndRule ending_with(std::string_view text) {
  EndRule rule = rule_of(ending, static_cast<u8>(text.size()));
  text.copy(rule.ending.data(), rule.ending.size());
  return rule;
}

// The reply ends at the same place wherever the stream is cut, and whatever follows it.
void expect_whole(const EndRule& rule, const std::string& reply, bool is_last = false) {
  SCOPED_TRACE(reply);
  for (size_t cut = 1; cut < reply.size(); ++cut) {
    const ReplyEnd early = find_end(rule, reply.substr(0, cut));
    EXPECT_FALSE(early.is_broken) << cut;
    EXPECT_TRUE(early.bytes == 0 || early.bytes == reply.size()) << cut;
    for (const std::string& input : {reply, reply + reply}) {
      const ReplyEnd end = find_end(rule, input, cut);
      EXPECT_EQ(end.bytes, reply.size()) << cut;
      EXPECT_EQ(end.is_last, is_last);
    }
  }
}

TEST(ReplyEnd, EndingsAndCounts) {
  expect_whole(ending_with("\n"), "line\n");
  expect_whole(ending_with("END\r\n"), "VALUE ENEND\rEND\r\n");
  expect_whole(rule_of(count, 0, 0, 5), "12345");
}

TEST(ReplyEnd, LengthFields) {
  expect_whole(rule_of(big_length, 2, 0, 2), "\1\2"s + std::string(258, 'x'));
  expect_whole(rule_of(little_length, 4, 1, 0), "T\7\0\0\0ab"s);
  EXPECT_TRUE(find_end(rule_of(little_length, 4, 1, 0), "T\4\0\0\0"s).is_broken);
  EXPECT_GT(find_end(rule_of(big_length, 8, 0, 8), std::string(8, '\xff')).bytes, most_reply_bytes);
}

TEST(ReplyEnd, Http) {
  const EndRule rule = rule_of(http);
  const std::string ok = "HTTP/1.1 200 OK\r\n";
  expect_whole(rule, ok + "X-Content-Length: 9\r\ncontent-LENGTH:  4\r\n\r\n\r\n\r\n");
  expect_whole(rule, "HTTP/1.1 200\nContent-Length:2\n\nhi");
  expect_whole(rule,
               ok + "Transfer-Encoding: gzip, Chunked\r\n\r\nA;x=1\r\n0\r\n\r\n56789\r\n0\r\nT: 1\r\n\r\n");
  expect_whole(rule, "HTTP/1.1 100 Continue\r\n\r\n" + ok + "Content-Length: 0\r\n\r\n");
  expect_whole(rule, "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n");
  expect_whole(rule_of(http_head), ok + "Content-Length: 9\r\n\r\n");
  expect_whole(rule, ok + "Connection: close\r\nContent-Length: 1\r\n\r\nx", true);
  expect_whole(rule, "HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\nx", true);
  expect_whole(rule, "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 1\r\n\r\nx");

  const ReplyEnd open_ended = find_end(rule, ok + "\r\nbody");
  EXPECT_TRUE(open_ended.bytes == 0 && open_ended.is_last);
  for (const std::string& other : {"-ERR"s, "HTTP/1.1 OK\r\n"s, ok + "Content-Length: -1\r\n",
                                   ok + "Transfer-Encoding: chunked\r\n\r\nzz\r\n"})
    EXPECT_TRUE(find_end(rule, other).is_broken) << other;
}

RC_GTEST_PROP(ReplyEnd, AWholeHttpReplyStaysSoWhateverFollows, (const std::string& more)) {
  const auto piece = rc::gen::element<std::string>(
      "HTTP/1.1 100\n", "HTTP/1.1 200\n", "\r\n", "\n", "\n", "0\n", "2\n", "ffffffffffffffff\n", "x",
      "Content-Length: 3\n", "Content-Length: 18446744073709551615\n", "Transfer-Encoding: chunked\n");
  std::string input = "HTTP/1.1 200\n";
  for (const std::string& each : *rc::gen::container<std::vector<std::string>>(piece)) input += each;
  const ReplyEnd end = find_end(rule_of(http), input);
  if (end.bytes == 0 || end.bytes > input.size()) return;
  RC_ASSERT(find_end(rule_of(http), input.substr(0, end.bytes) + more).bytes == end.bytes);
}

}  // namespace
}  // namespace farseal::loadgen
