// Files of vectors that can be read in one pass. farseal/vectors/ turns every other kind into one of these.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>

#include "apps/faiss/vector_source.h"

namespace farseal::apps {

struct VectorFormat {
  enum class Component : u8 { unsigned_byte, signed_byte, integer, real };  // the last two have 32 bits

  Component component;
  // A .*bin file starts with its count of vectors and their dimension. In a .*vecs file each vector starts
  // with its dimension. All three are 32-bit.
  bool is_bin;
};

inline constexpr const char* format_names = "bvecs|fvecs|ivecs|fbin|u8bin|i8bin";

// In any letter case.
std::optional<VectorFormat> format_named(std::string name);
// By the name's ending. Throws if it has none of those.
VectorFormat format_of_path(const std::string& path);

// Whatever is wrong with a file is thrown as a sentence that names it.
class VectorFile final : public VectorSource {
 public:
  // The path "-" is standard input.
  VectorFile(const std::string& path, VectorFormat format, size_t dimension_limit);

  size_t dimension() const override { return dimension_; }
  std::optional<u64> count() const override { return count_; }
  void check_length(u64 most) override;
  std::vector<float> read(size_t most) override;

  // The next vector of 32-bit integers, without the rounding that floats bring. Empty at the end.
  std::vector<u32> read_ids();

 private:
  struct Close {
    void operator()(std::FILE* file) const;
  };

  [[noreturn]] void fail(const std::string& problem) const;
  size_t read_bytes(std::span<u8> bytes);
  void read_header(size_t limit);
  void count_records();
  bool next_record();
  template <typename Component>
  void append_record(std::vector<float>& vectors) const;

  std::string name_;
  VectorFormat format_;
  std::unique_ptr<std::FILE, Close> file_;
  size_t dimension_ = 0;
  std::optional<u64> count_;
  std::optional<u64> whole_before_cut_;
  size_t prefix_bytes_;  // before each vector's components
  std::vector<u8> record_;
  u64 records_read_ = 0;
};

}  // namespace farseal::apps
