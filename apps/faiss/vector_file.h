// BIGANN's vector files. Each record is a 32-bit dimension, then that many components.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "apps/faiss/vector_source.h"

namespace farseal::apps {

enum class VectorFormat : u8 {
  bvecs,  // unsigned bytes
  fvecs,  // 32-bit floats
  ivecs,  // signed 32-bit integers
};

std::optional<VectorFormat> format_named(std::string_view name);
// By the name's ending. Throws if it has none of the three.
VectorFormat format_of_path(const std::string& path);

// Whatever is wrong with a file is thrown as a sentence that names it.
class VectorFile final : public VectorSource {
 public:
  // The path "-" is standard input.
  VectorFile(const std::string& path, VectorFormat format, size_t dimension_limit);

  size_t dimension() const override { return dimension_; }
  std::optional<u64> count() const override { return count_; }
  std::vector<float> read(size_t most) override;

  // The next record of an .ivecs file, without the rounding that floats bring. Empty at the end.
  std::vector<int32_t> read_integers();

 private:
  struct Close {
    void operator()(std::FILE* file) const;
  };

  [[noreturn]] void fail(const std::string& problem) const;
  size_t read_bytes(std::span<u8> bytes);
  void read_dimension(size_t limit);
  void count_records();
  bool next_record();
  template <typename Component>
  void append_record(std::vector<float>& vectors) const;

  std::string name_;
  VectorFormat format_;
  std::unique_ptr<std::FILE, Close> file_;
  size_t dimension_ = 0;
  std::optional<u64> count_;
  std::vector<u8> record_;
  u64 records_read_ = 0;
};

}  // namespace farseal::apps
