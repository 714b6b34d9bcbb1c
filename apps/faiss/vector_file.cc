#include "apps/faiss/vector_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <stdexcept>
#include <type_traits>

#include "apps/protocol.h"

namespace farseal::apps {
namespace {

using std::to_string;
using enum VectorFormat::Component;

constexpr size_t field_bytes = sizeof(int32_t);
constexpr size_t bin_header_bytes = 2 * field_bytes;

template <typename Value>
Value load(const u8* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

}  // namespace

std::optional<VectorFormat> format_named(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<u8>(letter)));
  if (name == "bvecs") return {{unsigned_byte, false}};
  if (name == "fvecs") return {{real, false}};
  if (name == "ivecs") return {{integer, false}};
  if (name == "fbin") return {{real, true}};
  if (name == "u8bin") return {{unsigned_byte, true}};
  if (name == "i8bin") return {{signed_byte, true}};
  return std::nullopt;
}

VectorFormat format_of_path(const std::string& path) {
  const size_t dot = path.rfind('.');
  const auto format = dot == std::string::npos ? std::nullopt : format_named(path.substr(dot + 1));
  if (!format) throw std::runtime_error(path + " has none of the endings " + format_names);
  return *format;
}

void VectorFile::Close::operator()(std::FILE* file) const {
  if (file != stdin) std::fclose(file);
}

VectorFile::VectorFile(const std::string& path, VectorFormat format, size_t dimension_limit)
    : name_(path == "-" ? "standard input" : path),
      format_(format),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rbe")),
      prefix_bytes_(format.is_bin ? 0 : field_bytes) {
  if (!file_) fail(std::string("cannot be opened: ") + std::strerror(errno));
  read_header(dimension_limit);
  count_records();
}

void VectorFile::fail(const std::string& problem) const { throw std::runtime_error(name_ + " " + problem); }

size_t VectorFile::read_bytes(std::span<u8> bytes) {
  const size_t present = std::fread(bytes.data(), 1, bytes.size(), file_.get());
  if (std::ferror(file_.get()) != 0) fail(std::string("cannot be read: ") + std::strerror(errno));
  return present;
}

void VectorFile::read_header(size_t limit) {
  record_.resize(format_.is_bin ? bin_header_bytes : field_bytes);
  const size_t present = read_bytes(record_);
  if (present == 0) fail("is empty");
  if (present < record_.size()) fail("is truncated: it ends inside its first dimension field");
  const auto claimed = load<int32_t>(&record_[record_.size() - field_bytes]);
  if (claimed < 1 || static_cast<size_t>(claimed) > limit) {
    fail("has the dimension " + to_string(claimed) + ", which is not from 1 to " + to_string(limit));
  }
  dimension_ = claimed;
  if (format_.is_bin) count_ = load<u32>(record_.data());
  if (count_ == 0) fail("has no vectors");
  const bool is_bytes = format_.component == unsigned_byte || format_.component == signed_byte;
  record_.resize(prefix_bytes_ + dimension_ * (is_bytes ? 1 : 4));
}

void VectorFile::count_records() {
  struct stat status {};
  if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const u64 bytes = status.st_size - (format_.is_bin ? bin_header_bytes : 0);
  const u64 begun = (bytes + record_.size() - 1) / record_.size();
  const u64 count = count_.value_or(begun);
  if (begun > count) fail("is longer than its header says: is that its format?");
  if (bytes < count * record_.size()) whole_before_cut_ = bytes / record_.size();
  count_ = count;
}

// Finds a truncation now, and not after a long load.
void VectorFile::check_length(u64 most) {
  if (!whole_before_cut_ || most <= *whole_before_cut_) return;
  while (next_record()) continue;  // throws, and tells a change of dimension from a lost end
}

bool VectorFile::next_record() {
  if (format_.is_bin && records_read_ == count_) return false;
  const size_t held = records_read_ == 0 ? prefix_bytes_ : 0;
  const size_t present = held + read_bytes(std::span(record_).subspan(held));
  if (!format_.is_bin && present == 0) return false;
  if (!format_.is_bin && present >= field_bytes) {
    if (const auto claimed = load<int32_t>(record_.data()); claimed != static_cast<int32_t>(dimension_)) {
      fail("has an inconsistent dimension: vector " + to_string(records_read_) + " has " +
           to_string(claimed) + ", and the first has " + to_string(dimension_));
    }
  }
  if (present < record_.size()) {
    fail("is truncated: vector " + to_string(records_read_) + ", of dimension " + to_string(dimension_) +
         ", has " + to_string(present) + " of its " + to_string(record_.size()) + " bytes");
  }
  ++records_read_;
  return true;
}

template <typename Component>
void VectorFile::append_record(std::vector<float>& vectors) const {
  for (size_t at = prefix_bytes_; at < record_.size(); at += sizeof(Component)) {
    const auto value = static_cast<float>(load<Component>(&record_[at]));
    if (std::is_floating_point_v<Component> && !is_sound_component(value)) {
      fail("has a value that is not finite, or is beyond 1e17, in vector " + to_string(records_read_ - 1));
    }
    vectors.push_back(value);
  }
}

std::vector<float> VectorFile::read(size_t most) {
  std::vector<float> vectors;
  vectors.reserve(std::min<u64>(most, count_.value_or(most)) * dimension_);
  for (size_t done = 0; done < most && next_record(); ++done) {
    if (format_.component == unsigned_byte) append_record<u8>(vectors);
    if (format_.component == signed_byte) append_record<int8_t>(vectors);
    if (format_.component == integer) append_record<int32_t>(vectors);
    if (format_.component == real) append_record<float>(vectors);
  }
  return vectors;
}

std::vector<u32> VectorFile::read_ids() {
  if (format_.component != integer) fail("does not hold integers");
  if (!next_record()) return {};
  std::vector<u32> ids(dimension_);
  std::memcpy(ids.data(), &record_[prefix_bytes_], dimension_ * sizeof(u32));
  return ids;
}

}  // namespace farseal::apps
