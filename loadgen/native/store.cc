#include "loadgen/native/store.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/posix/error.h"

namespace farseal::loadgen {
namespace {

using apps::Operation;

constexpr size_t longest_line = 1024;
constexpr size_t largest_amount = 64 * mib;
constexpr size_t most_quoted = 200;

std::optional<u64> number_in(std::string_view digits) {
  u64 number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc{} && end == digits.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

Store::Store(const StoreSettings& settings)
    : history(*settings.history),
      values(settings.seed, settings.value_bytes),
      index_key(settings.index_key != nullptr ? settings.index_key : ""),
      password(settings.password != nullptr ? settings.password : ""),
      key_prefix_(settings.key_prefix),
      depth_(settings.depth) {}

Store::Key Store::key_of(u64 index) const {
  Key key;
  key.fill('0');
  key_prefix_.copy(key.data(), key.size());
  for (size_t place = key.size(); index > 0; index /= 10) key[--place] = static_cast<char>('0' + index % 10);
  return key;
}

std::optional<u64> Store::index_of(std::string_view key) const {
  if (key.size() != apps::key_bytes || !key.starts_with(key_prefix_)) return std::nullopt;
  return number_in(key.substr(key_prefix_.size()));
}

void Store::note_wrong(const std::string& what) {
  const std::scoped_lock lock(mutex_);
  if (wrong_replies_++ == 0) first_wrong_ = what;
}

const char* Store::first_wrong() const {
  const std::scoped_lock lock(mutex_);
  return wrong_replies_ > 0 ? first_wrong_.c_str() : nullptr;
}

void Store::give_up(std::string_view why, std::string_view said) {
  has_given_up_ = true;
  std::string quoted(said.substr(0, most_quoted));
  std::ranges::replace_if(
      quoted, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  throw std::runtime_error(std::string(why) + ": " + quoted);
}

void StoreConversation::ask(const apps::Request& request, std::string& output) {
  const Operation operation = request.header.operation;
  if (operation == Operation::get || operation == Operation::rmw) {
    const RecordHistory::Read read = store_.history.begin_read(request.index);
    awaited_.push_back({.request = request.header, .step = Step::get, .index = read.index, .read = read});
    write_get(store_.key_of(read.index), output);
  } else if (operation == Operation::set || operation == Operation::insert) {
    ask_set({.request = request.header, .step = Step::set, .index = request.index}, output);
  } else {
    posix::fail("its protocol has no operation ", static_cast<u64>(operation));
  }
}

void StoreConversation::ask_set(Awaited set, std::string& output) {
  if (set.request.operation == Operation::insert) {
    set.index = store_.history.begin_insert();
  } else {
    set.version = store_.history.begin_write(set.index);
  }
  awaited_.push_back(set);
  write_set(set, output);
}

void StoreConversation::write_value(const Awaited& set, std::string& output) const {
  const size_t start = output.size();
  output.resize(start + store_.values.bytes());
  store_.values.write(set.index, set.version, reinterpret_cast<u8*>(&output[start]));
}

std::optional<std::string_view> StoreConversation::line_of(std::string_view input) const {
  const size_t end = input.substr(0, longest_line).find("\r\n");
  if (end != std::string_view::npos) return input.substr(0, end);
  if (input.size() >= longest_line) reject(input);
  return std::nullopt;
}

size_t StoreConversation::amount_of(std::string_view digits, std::string_view line) const {
  const std::optional<u64> amount = number_in(digits);
  if (!amount || *amount > largest_amount) reject(line);
  return *amount;
}

void StoreConversation::reject(std::string_view line) const {
  if (awaited_.empty()) store_.give_up("it said, unasked", line);
  const Step step = awaited_.front().step;
  const bool is_error =
      line.starts_with('-') || line.find("ERROR") != std::string_view::npos || line == "NOT_STORED";
  if (!is_error || step == Step::password) store_.give_up("it gave no proper answer", line);
  store_.give_up(step == Step::set || step == Step::add_to_index ? "it refuses writes" : "it refuses reads",
                 line);
}

void StoreConversation::find_wrong(std::string_view what, u64 index) {
  if (!std::exchange(awaited_.front().is_right, false)) return;
  store_.note_wrong(std::string(what) + ", at the key " + std::string(text_of(store_.key_of(index))));
}

std::optional<Conversation::Verdict> StoreConversation::got(std::optional<std::string_view> value,
                                                            std::string& output) {
  const Awaited& get = awaited_.front();
  const auto version = value ? store_.values.version_of(get.index, bytes_of_text(*value)) : std::nullopt;
  if (value && !version) {
    find_wrong("a value that was never written", get.index);
  } else if (!store_.history.end_read(get.read, version)) {
    find_wrong(value ? "a value that had been overwritten" : "a missing record", get.index);
  }
  if (get.request.operation != Operation::rmw) return finish();
  const Awaited set{.request = get.request, .step = Step::set, .is_right = get.is_right, .index = get.index};
  awaited_.pop_front();
  ask_set(set, output);
  return std::nullopt;
}

Conversation::Verdict StoreConversation::stored() {
  const Awaited& set = awaited_.front();
  if (set.request.operation == Operation::insert) {
    store_.history.end_insert(set.index);
  } else {
    store_.history.end_write(set.index, set.version);
  }
  return finish();
}

Conversation::Verdict StoreConversation::finish() {
  const Verdict verdict{awaited_.front().request, awaited_.front().is_right};
  awaited_.pop_front();
  return verdict;
}

}  // namespace farseal::loadgen
