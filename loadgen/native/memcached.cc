#include "loadgen/native/store_protocols.h"

namespace farseal::loadgen {
namespace {

constexpr std::string_view line_end = "\r\n";
constexpr std::string_view value_start = "VALUE ";
constexpr std::string_view value_end = "\r\nEND\r\n";

class MemcachedConversation final : public StoreConversation {
 public:
  using StoreConversation::StoreConversation;

  Heard hear(std::string_view input, std::string& output) override {
    const std::optional<std::string_view> line = line_of(input);
    if (!line) return {};
    if (awaited_.empty()) reject(*line);
    const size_t line_bytes = line->size() + line_end.size();
    if (awaited_.front().step == Step::set) {
      if (*line != "STORED") reject(*line);
      return {line_bytes, stored()};
    }
    if (*line == "END") return {line_bytes, got(std::nullopt, output)};

    // VALUE <key> <flags> <bytes>
    if (!line->starts_with(value_start)) reject(*line);
    const size_t last_space = line->rfind(' ');
    const size_t bytes = amount_of(line->substr(last_space + 1), *line);
    if (input.size() < line_bytes + bytes + value_end.size()) return {};
    if (!input.substr(line_bytes + bytes).starts_with(value_end)) reject(*line);
    const u64 index = awaited_.front().index;
    const std::string_view key_and_flags =
        line->substr(0, last_space).substr(std::min(last_space, value_start.size()));
    if (!key_and_flags.starts_with(text_of(store_.key_of(index))) ||
        key_and_flags.substr(apps::key_bytes) != " 0")
      find_wrong("another key, or other flags", index);
    return {line_bytes + bytes + value_end.size(), got(input.substr(line_bytes, bytes), output)};
  }

 private:
  void write_get(const Store::Key& key, std::string& output) const override {
    output.append("get ").append(text_of(key)).append(line_end);
  }

  void write_set(const Awaited& set, std::string& output) const override {
    output.append("set ").append(text_of(store_.key_of(set.index))).append(" 0 0 ");
    output.append(std::to_string(store_.values.bytes())).append(line_end);
    write_value(set, output);
    output.append(line_end);
  }
};

}  // namespace

std::unique_ptr<Conversation> Memcached::converse() { return std::make_unique<MemcachedConversation>(*this); }

}  // namespace farseal::loadgen
