#include "apps/smt_front.h"

#include <cstdio>

#include "apps/command_line.h"
#include "farseal.h"

namespace farseal::apps {
namespace {

constexpr size_t answering_threads = 32;

const std::string& identity_in(const SmtFront::Options& options) {
  if (options.identity.empty()) throw UsageError("--listen needs --identity");
  return options.identity;
}

}  // namespace

SmtFront::SmtFront(const Options& options)
    : station_(identity_in(options), smt::Url::parse(options.listen),
               {.serves = true, .pad_to = static_cast<u32>(options.pad_to)}) {}

void SmtFront::answer_requests(Reassembler& service, const std::stop_token& stopping) {
  for (std::unique_lock lock(mutex_); asked_.wait(lock, stopping, [this] { return !requests_.empty(); });) {
    const smt::Event request = std::move(requests_.front());
    requests_.pop_front();
    lock.unlock();
    smt::Bytes reply(FARSEAL_MAX_MESSAGE);
    reply.resize(service.handle(request.bytes().data(), request.bytes().size(), reply.data()));
    lock.lock();
    if (replies_.empty()) answered_.raise();
    replies_.emplace_back(request.rpc, std::move(reply));
  }
}

void SmtFront::exchange() {
  std::unique_lock lock(mutex_);
  while (!requests_.empty() && !station_.endpoint.awaits_response(requests_.front().rpc))
    requests_.pop_front();
  while (std::optional<smt::Event> event = station_.endpoint.next_event()) {
    requests_.push_back(std::move(*event));
    asked_.notify_one();
  }
  if (!replies_.empty()) answered_.wait_and_lower(0);
  const auto replies = std::exchange(replies_, {});
  lock.unlock();
  for (const auto& [rpc, reply] : replies) station_.endpoint.respond(rpc, reply);
}

void SmtFront::serve(Reassembler& service) {
  std::vector<std::jthread> pool(answering_threads);
  for (std::jthread& thread : pool)
    thread = std::jthread([&](const std::stop_token& stopping) { answer_requests(service, stopping); });
  std::fprintf(stderr, "farseal: the application is listening on %s\n", station_.socket.url().text().c_str());
  for (;;) {
    const bool is_busy = station_.receive();
    exchange();
    station_.flush();
    if (!is_busy) station_.sleep(smt::never, answered_.descriptor());
  }
}

}  // namespace farseal::apps
