#include "loadgen/native/own/framed_protocol.h"

#include <cstdio>
#include <deque>

#include "base/posix/error.h"

namespace farseal::loadgen {
namespace {

constexpr size_t shown_bytes = 60;

// As Python would write it.
std::string quoted(std::string_view bytes) {
  std::string text = "b'";
  for (const char byte : bytes.substr(0, shown_bytes)) {
    if (const size_t place = std::string_view("\r\n\t\\'").find(byte); place != std::string_view::npos) {
      text += {'\\', "rnt\\'"[place]};
    } else if (byte >= ' ' && byte <= '~') {
      text += byte;
    } else {
      std::array<char, 5> escape{};
      (void)std::snprintf(escape.data(), escape.size(), "\\x%02x", static_cast<u8>(byte));
      text += escape.data();
    }
  }
  return text + (bytes.size() > shown_bytes ? "'..." : "'");
}

}  // namespace

class FramedProtocol::Connection final : public Conversation {
 public:
  explicit Connection(FramedProtocol& protocol) : protocol_(protocol) {}

  void greet(std::string& output) override {
    if (!protocol_.hello_) return;
    output += protocol_.hello_->request;
    open_.push_front({{}, protocol_.hello_->rule});
  }

  void ask(const apps::Request& request, std::string& output) override {
    const std::span<const u8> payload = payload_of(request);
    output.append(reinterpret_cast<const char*>(payload.data()), payload.size());
    Open& added = open_.emplace_back(Open{request.header, {}});
    std::memcpy(&added.rule, payload.data() + payload.size(), sizeof(added.rule));
  }

  Heard hear(std::string_view input, std::string& /*output*/) override {
    if (open_.empty()) {
      posix::fail("it sent ", quoted(input).c_str(),
                  " when no reply was due: it speaks another protocol, or REPLY_END ends a reply too soon");
    }
    const ReplyEnd end = find_end(open_.front().rule, input, searched_);
    if (end.is_broken) posix::fail("it sent ", quoted(input).c_str(), ", which does not fit REPLY_END");
    if ((end.bytes > 0 ? end.bytes : input.size()) > most_reply_bytes) {
      posix::fail("by REPLY_END, the reply that starts ", quoted(input).c_str(), " has over ",
                  most_reply_bytes / mib, " MiB");
    }
    if (end.bytes == 0 || end.bytes > input.size()) {
      searched_ = input.size();
      protocol_.unfinished_ = input.substr(0, shown_bytes + 1);
      return {};
    }
    return {end.bytes, finish(input.substr(0, end.bytes), true), end.is_last};
  }

  std::optional<Verdict> hear_end(std::string_view input) override {
    const EndRule& rule = open_.front().rule;
    if (input.empty()) return finish(input, rule.kind == EndRule::Kind::close);
    const ReplyEnd end = find_end(rule, input);
    return finish(input, end.is_last && end.bytes == 0);
  }

 private:
  struct Open {
    apps::Header request;  // its id is 0 for the hello
    EndRule rule;
  };

  std::optional<Verdict> finish(std::string_view reply, bool is_whole) {
    const apps::Header request = open_.front().request;
    open_.pop_front();
    searched_ = 0;
    protocol_.unfinished_.clear();
    if (request.id == 0) return std::nullopt;
    protocol_.log_.keep(request.id, {reinterpret_cast<const u8*>(reply.data()), reply.size()}, !is_whole);
    return Verdict{request, is_whole};
  }

  FramedProtocol& protocol_;
  std::deque<Open> open_;
  size_t searched_ = 0;
};

std::unique_ptr<Conversation> FramedProtocol::converse() { return std::make_unique<Connection>(*this); }

std::string FramedProtocol::unfinished() const { return unfinished_.empty() ? "" : quoted(unfinished_); }

}  // namespace farseal::loadgen
