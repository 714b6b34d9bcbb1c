#include "apps/faiss/vector_file.h"

#include <sys/stat.h>

#include <cerrno>
#include <stdexcept>
#include <type_traits>

#include "apps/protocol.h"

namespace farseal::apps {
namespace {

using std::to_string;

constexpr size_t header_bytes = sizeof(int32_t);

template <typename Value>
Value load(const u8* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

}  // namespace

std::optional<VectorFormat> format_named(std::string_view name) {
  if (name == "bvecs") return VectorFormat::bvecs;
  if (name == "fvecs") return VectorFormat::fvecs;
  if (name == "ivecs") return VectorFormat::ivecs;
  return std::nullopt;
}

VectorFormat format_of_path(const std::string& path) {
  const size_t dot = path.rfind('.');
  const auto format = dot == std::string::npos ? std::nullopt : format_named(path.substr(dot + 1));
  if (!format) throw std::runtime_error(path + " is not named .bvecs, .fvecs or .ivecs");
  return *format;
}

void VectorFile::Close::operator()(std::FILE* file) const {
  if (file != stdin) std::fclose(file);
}

VectorFile::VectorFile(const std::string& path, VectorFormat format, size_t dimension_limit)
    : name_(path == "-" ? "standard input" : path),
      format_(format),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rbe")) {
  if (!file_) fail(std::string("cannot be opened: ") + std::strerror(errno));
  read_dimension(dimension_limit);
  count_records();
}

void VectorFile::fail(const std::string& problem) const { throw std::runtime_error(name_ + " " + problem); }

size_t VectorFile::read_bytes(std::span<u8> bytes) {
  const size_t present = std::fread(bytes.data(), 1, bytes.size(), file_.get());
  if (std::ferror(file_.get()) != 0) fail(std::string("cannot be read: ") + std::strerror(errno));
  return present;
}

void VectorFile::read_dimension(size_t limit) {
  record_.resize(header_bytes);
  const size_t present = read_bytes(record_);
  if (present == 0) fail("is empty");
  if (present < header_bytes) fail("is truncated: it ends inside its first dimension field");
  const auto claimed = load<int32_t>(record_.data());
  if (claimed < 1 || static_cast<size_t>(claimed) > limit) {
    fail("has the dimension " + to_string(claimed) + ", which is not from 1 to " + to_string(limit));
  }
  dimension_ = claimed;
  record_.resize(header_bytes + dimension_ * (format_ == VectorFormat::bvecs ? 1 : 4));
}

// Finds a truncation now and not after a long load, and even if only the file's start is wanted.
void VectorFile::count_records() {
  struct stat status {};
  if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const u64 bytes = status.st_size;
  if (bytes % record_.size() != 0) {
    while (next_record()) continue;  // throws, and tells a change of dimension from a lost end
  }
  count_ = bytes / record_.size();
}

bool VectorFile::next_record() {
  const size_t held = records_read_ == 0 ? header_bytes : 0;
  const size_t present = held + read_bytes(std::span(record_).subspan(held));
  if (present == 0) return false;
  const auto claimed = load<int32_t>(record_.data());
  if (present >= header_bytes && claimed != static_cast<int32_t>(dimension_)) {
    fail("has an inconsistent dimension: vector " + to_string(records_read_) + " has " + to_string(claimed) +
         ", and the first has " + to_string(dimension_));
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
  for (size_t at = header_bytes; at < record_.size(); at += sizeof(Component)) {
    const auto value = static_cast<float>(load<Component>(&record_[at]));
    if (std::is_floating_point_v<Component> && !is_sound_component(value)) {
      fail("has a value that is not finite, or is beyond 1e17, in vector " + to_string(records_read_ - 1));
    }
    vectors.push_back(value);
  }
}

std::vector<float> VectorFile::read(size_t most) {
  std::vector<float> vectors;
  vectors.reserve(most * dimension_);
  for (size_t done = 0; done < most && next_record(); ++done) {
    if (format_ == VectorFormat::bvecs) append_record<u8>(vectors);
    if (format_ == VectorFormat::fvecs) append_record<float>(vectors);
    if (format_ == VectorFormat::ivecs) append_record<int32_t>(vectors);
  }
  return vectors;
}

std::vector<int32_t> VectorFile::read_integers() {
  if (format_ != VectorFormat::ivecs) fail("is not an .ivecs file");
  if (!next_record()) return {};
  std::vector<int32_t> integers(dimension_);
  std::memcpy(integers.data(), &record_[header_bytes], dimension_ * sizeof(int32_t));
  return integers;
}

}  // namespace farseal::apps
