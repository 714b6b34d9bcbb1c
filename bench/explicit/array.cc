// The `array` application with explicit fetches, for the trap-free half of Figure 5.
#include "apps/command_line.h"
#include "apps/seeded_words.h"
#include "apps/service.h"
#include "bench/explicit/node.h"

namespace farseal::bench {
namespace {

constexpr u64 page_elements = page_bytes / sizeof(u64);

class ExplicitArray final : public apps::Service {
 public:
  ExplicitArray(ExplicitNode& node, const apps::DataSet& data)
      : node_(node), length_(round_up(data.bytes, sizeof(u64)) / sizeof(u64)) {
    node.run(adios::FetchPolicy::busy, 1, [&] {
      for (u64 first = 0; first < length_; first += page_elements) {
        node.use_page(first / page_elements, true, [&](u64* words) {
          for (u64 index = first; index < std::min(first + page_elements, length_); ++index)
            words[index - first] = apps::seeded_word(data.seed, index);
        });
      }
    });
  }

 private:
  u64 items() const override { return length_; }
  u64 max_count(apps::Operation operation) const override {
    return operation == apps::Operation::read ? 1 : 0;
  }
  Answer answer(const apps::Request& request, u8* body) const override {
    node_.use_page(request.index / page_elements, false, [&](const u64* words) {
      std::memcpy(body, &words[request.index % page_elements], sizeof(u64));
    });
    return {apps::Status::ok, sizeof(u64)};
  }

  ExplicitNode& node_;
  u64 length_;
};

void load_and_serve(const apps::DataSet& data) {
  ExplicitNode node(open_environment(nullptr), round_up(data.bytes, page_bytes) / page_bytes);
  const ExplicitArray array(node, data);
  node.serve([&](const adios::Packet& request, u8* reply) {
    return array.handle(request.data.data(), request.header.size, reply);
  });
}

}  // namespace
}  // namespace farseal::bench

int main(int argc, char** argv) {
  return farseal::apps::run_command("array-explicit", argc, argv, {}, farseal::bench::load_and_serve);
}
