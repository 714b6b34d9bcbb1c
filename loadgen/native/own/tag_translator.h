// Sends a workload file's requests on the packet queue, whose tags match replies to them.
#pragma once

#include "loadgen/native/own/reply_log.h"
#include "loadgen/native/translator.h"

namespace farseal::loadgen {

// Every reply passes as right, until Python has judged it.
class TagTranslator final : public Translator {
 public:
  explicit TagTranslator(ReplyLog& log) : log_(log) {}

  std::optional<u64> send(std::span<const u8> packet, u64 /*tag*/) override {
    apps::Request request;
    std::memcpy(&request, packet.data(), sizeof(request));
    return below().send(payload_of(request),
                        request.header.id << 8 | static_cast<u8>(request.header.operation));
  }

  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override {
    const std::optional<Received> received = below().receive(reply);
    if (!received) return std::nullopt;
    apps::Header request{};
    request.operation = static_cast<apps::Operation>(received->tag & 0xff);
    request.id = received->tag >> 8;
    if (request.id != 0) log_.keep(request.id, reply.first(received->bytes));
    return Received{write_verdict(request, true, reply), received->timestamp_ns};
  }

 private:
  ReplyLog& log_;
};

}  // namespace farseal::loadgen
