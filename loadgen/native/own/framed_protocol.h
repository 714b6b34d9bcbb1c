// Sends a workload file's requests over TCP. Each one's bytes are followed in memory by its EndRule.
#pragma once

#include "loadgen/native/own/reply_end.h"
#include "loadgen/native/own/reply_log.h"
#include "loadgen/native/stream_protocol.h"

namespace farseal::loadgen {

// For one sending thread. Every whole reply passes as right, until Python has judged it.
class FramedProtocol final : public StreamProtocol {
 public:
  // What each connection starts with. Its reply is not judged.
  struct Hello {
    std::string request;
    EndRule rule;
  };

  FramedProtocol(ReplyLog& log, size_t depth, std::optional<Hello> hello)
      : log_(log), depth_(depth), hello_(std::move(hello)) {}

  std::unique_ptr<Conversation> converse() override;
  size_t depth() const override { return depth_; }

  // For a message, once the thread has stopped: the quoted start of the latest input that had no end yet.
  std::string unfinished() const;

 private:
  class Connection;

  ReplyLog& log_;
  size_t depth_;
  std::optional<Hello> hello_;
  std::string unfinished_;
};

}  // namespace farseal::loadgen
