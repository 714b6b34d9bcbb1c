// Turns the flags into the base vectors and the index's shape. The server and its reference share it.
#pragma once

#include <memory>

#include "apps/command_line.h"
#include "apps/faiss/metric.h"
#include "apps/faiss/vector_source.h"

namespace farseal::apps {

struct IndexPlan {
  std::unique_ptr<VectorSource> base;
  u64 most_vectors;
  u64 expected_vectors;  // a guess if the base is a pipe
  u64 lists;
  u64 nprobe;
  Metric metric;
};

struct IndexOptions {
  std::string vectors;  // empty for synthetic ones
  std::string format;   // empty to go by the file's name
  u64 lists = 0;        // 0 to go by the size
  u64 nprobe = 1;
  std::string metric = "l2";

  // They fill in this object.
  std::vector<Flag> flags();
  IndexPlan plan(const DataSet& data) const;
};

// What one vector and its id take in a list.
constexpr u64 entry_bytes(size_t dimension) { return dimension * sizeof(float) + sizeof(i64); }

}  // namespace farseal::apps
