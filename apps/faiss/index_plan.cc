#include "apps/faiss/index_plan.h"

#include <algorithm>
#include <limits>

#include "apps/faiss/synthetic_vectors.h"
#include "apps/faiss/vector_file.h"
#include "apps/protocol.h"

namespace farseal::apps {
namespace {

constexpr u64 usual_list_bytes = 2 * mib;
constexpr u64 fewest_default_lists = 16;
constexpr u64 most_default_lists = 4096;  // the paper's
constexpr u64 max_lists = 16384;          // each is one of the unikernel's 65,536 mappings

Metric metric_named(const std::string& name) {
  if (name == "l2") return Metric::l2;
  if (name == "ip") return Metric::ip;
  if (name == "cosine") return Metric::cosine;
  throw UsageError("give --metric l2, ip or cosine");
}

std::unique_ptr<VectorSource> open_base(const IndexOptions& options, u64 seed) {
  if (options.vectors.empty()) {
    if (!options.format.empty()) throw UsageError("--format needs --vectors");
    return std::make_unique<SyntheticVectors>(seed, SyntheticVectors::Role::base);
  }
  const auto format = options.format.empty() && options.vectors != "-" ? format_of_path(options.vectors)
                                                                       : format_named(options.format);
  if (!format) throw UsageError(std::string("give --format ") + format_names);
  return std::make_unique<VectorFile>(options.vectors, *format, max_dimension);
}

}  // namespace

std::vector<Flag> IndexOptions::flags() {
  return {text_flag("--vectors", "FILE|-", vectors), text_flag("--format", format_names, format),
          number_flag("--lists", 1, max_lists, lists), number_flag("--nprobe", 1, max_lists, nprobe),
          text_flag("--metric", "l2|ip|cosine", metric)};
}

IndexPlan IndexOptions::plan(const DataSet& data) const {
  const Metric chosen = metric_named(metric);
  std::unique_ptr<VectorSource> base = open_base(*this, data.seed);
  const u64 entry = entry_bytes(base->dimension());
  const u64 vectors_in_size = (data.bytes + entry - 1) / entry;
  const u64 most = data.bytes_given || vectors.empty() ? vectors_in_size : std::numeric_limits<u64>::max();
  base->check_length(most);
  const u64 expected = std::min(most, base->count().value_or(vectors_in_size));
  const u64 default_lists =
      std::clamp(expected * entry / usual_list_bytes, fewest_default_lists, most_default_lists);
  return {std::move(base), most, expected, lists != 0 ? lists : default_lists, nprobe, chosen};
}

}  // namespace farseal::apps
