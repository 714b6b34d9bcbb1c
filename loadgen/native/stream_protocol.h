// What a TcpClient needs to know of a server's protocol.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "apps/protocol.h"

namespace farseal::loadgen {

// One connection's requests and replies. Any call may throw, which ends the run with that message.
class Conversation {
 public:
  struct Verdict {
    apps::Header request;
    bool is_right;
  };
  struct Heard {
    size_t bytes = 0;                // used, from the start of the input; 0 if more must come first
    std::optional<Verdict> verdict;  // if they finished a request
    bool hang_up = false;            // whether the connection is of no more use
  };

  virtual ~Conversation() = default;

  // Appends what a new socket starts with. Its reply comes before those of any requests that are open.
  virtual void greet(std::string& /*output*/) {}
  // Appends the request, in the server's protocol, to `output`.
  virtual void ask(const apps::Request& request, std::string& output) = 0;
  // `input` is all that has come and is not yet used. A request that has a further step appends to `output`.
  virtual Heard hear(std::string_view input, std::string& output) = 0;
  // The server has closed the connection while a request was open. One with no verdict ends the run.
  virtual std::optional<Verdict> hear_end(std::string_view /*input*/) { return std::nullopt; }
};

// One is shared by all the sending threads.
class StreamProtocol {
 public:
  virtual ~StreamProtocol() = default;

  virtual std::unique_ptr<Conversation> converse() = 0;
  // The most requests that may be open on a connection. When all have that many, further ones go late.
  virtual size_t depth() const = 0;
};

}  // namespace farseal::loadgen
