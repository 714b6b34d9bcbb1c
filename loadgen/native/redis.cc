#include <algorithm>
#include <vector>

#include "loadgen/native/store_protocols.h"

namespace farseal::loadgen {
namespace {

using apps::Operation;

constexpr std::string_view line_end = "\r\n";

void write_header(char kind, size_t amount, std::string& output) {
  output.append(1, kind).append(std::to_string(amount)).append(line_end);
}

void write_word(std::string_view word, std::string& output) {
  write_header('$', word.size(), output);
  output.append(word).append(line_end);
}

void write_command(std::initializer_list<std::string_view> words, std::string& output) {
  write_header('*', words.size(), output);
  for (const std::string_view word : words) write_word(word, output);
}

class RedisConversation final : public StoreConversation {
 public:
  using StoreConversation::StoreConversation;

  void greet(std::string& output) override {
    if (store_.password.empty()) return;
    write_command({"AUTH", store_.password}, output);
    awaited_.push_front({.step = Step::password});
  }

  void ask(const apps::Request& request, std::string& output) override {
    if (request.header.operation != Operation::scan) return StoreConversation::ask(request, output);
    scans_.push_back({.bounds = store_.history.begin_scan(request.index, request.count), .indices = {}});
    awaited_.push_back({.request = request.header, .step = Step::range, .index = request.index});
    write_command({"ZRANGEBYSCORE", store_.index_key, std::to_string(request.index), "+inf", "LIMIT", "0",
                   std::to_string(request.count)},
                  output);
  }

  // Takes one line, or one string. So a long array need not be in memory at once.
  Heard hear(std::string_view input, std::string& output) override {
    const std::optional<std::string_view> line = line_of(input);
    if (!line) return {};
    if (awaited_.empty() || line->empty()) reject(*line);
    const size_t line_bytes = line->size() + line_end.size();
    if (!line->starts_with('$')) return {line_bytes, hear_line(*line, output)};
    if (*line == "$-1") return {line_bytes, hear_string(std::nullopt, *line, output)};
    const size_t bytes = amount_of(line->substr(1), *line);
    if (input.size() < line_bytes + bytes + line_end.size()) return {};
    if (!input.substr(line_bytes + bytes).starts_with(line_end)) reject(*line);
    return {line_bytes + bytes + line_end.size(),
            hear_string(input.substr(line_bytes, bytes), *line, output)};
  }

 private:
  struct Scan {
    RecordHistory::Scan bounds;
    std::vector<u64> indices;
  };

  void write_get(const Store::Key& key, std::string& output) const override {
    write_command({"GET", text_of(key)}, output);
  }

  void write_set(const Awaited& set, std::string& output) const override {
    const Store::Key key = store_.key_of(set.index);
    write_header('*', 3, output);
    write_word("SET", output);
    write_word(text_of(key), output);
    write_header('$', store_.values.bytes(), output);
    write_value(set, output);
    output.append(line_end);
    if (is_indexed(set))
      write_command({"ZADD", store_.index_key, std::to_string(set.index), text_of(key)}, output);
  }

  bool is_indexed(const Awaited& set) const {
    return set.request.operation == Operation::insert && !store_.index_key.empty();
  }

  std::optional<Verdict> hear_line(std::string_view line, std::string& output) {
    Awaited& oldest = awaited_.front();
    const bool is_array_due =
        (oldest.step == Step::range || oldest.step == Step::scanned_values) && left_ == 0;
    if (oldest.step == Step::password && line == "+OK") {
      awaited_.pop_front();
    } else if (oldest.step == Step::set && line == "+OK") {
      if (!is_indexed(oldest)) return stored();
      oldest.step = Step::add_to_index;
    } else if (oldest.step == Step::add_to_index && line.starts_with(':')) {
      return stored();
    } else if (is_array_due && line.starts_with('*')) {
      left_ = amount_of(line.substr(1), line);
      const Scan& scan = scans_.front();
      if (oldest.step == Step::range ? left_ > scan.bounds.count : left_ != scan.indices.size()) reject(line);
      if (left_ == 0) return end_array(output);
    } else {
      reject(line);
    }
    return std::nullopt;
  }

  std::optional<Verdict> hear_string(std::optional<std::string_view> text, std::string_view line,
                                     std::string& output) {
    const Awaited& oldest = awaited_.front();
    if (oldest.step == Step::get) return got(text, output);
    if (left_ == 0) reject(line);
    std::vector<u64>& indices = scans_.front().indices;
    if (oldest.step == Step::scanned_values) {
      const u64 index = indices[indices.size() - left_];
      if (!text || store_.values.version_of(index, bytes_of_text(*text)) != 0)
        find_wrong(text ? "a value that was never written" : "a missing record", index);
    } else if (const std::optional<u64> index = store_.index_of(text.value_or(""))) {
      indices.push_back(*index);
    } else {
      find_wrong("a scan that found a key which was never written", oldest.index);
    }
    return --left_ == 0 ? end_array(output) : std::nullopt;
  }

  std::optional<Verdict> end_array(std::string& output) {
    Scan scan = std::move(scans_.front());
    scans_.pop_front();
    if (awaited_.front().step == Step::scanned_values) return finish();
    if (!store_.history.end_scan(scan.bounds, scan.indices))
      find_wrong("a scan that missed a record or was out of order", scan.bounds.first);
    if (scan.indices.empty()) return finish();

    write_header('*', 1 + scan.indices.size(), output);
    write_word("MGET", output);
    for (const u64 index : scan.indices) write_word(text_of(store_.key_of(index)), output);
    awaited_.push_back(awaited_.front());
    awaited_.pop_front();
    awaited_.back().step = Step::scanned_values;
    scans_.push_back(std::move(scan));
    return std::nullopt;
  }

  std::deque<Scan> scans_;  // one for each scan in awaited_, in the same order
  size_t left_ = 0;         // of the array that is being read
};

}  // namespace

std::unique_ptr<Conversation> Redis::converse() { return std::make_unique<RedisConversation>(*this); }

}  // namespace farseal::loadgen
