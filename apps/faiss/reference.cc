// faiss-reference: the all-local run. It builds the server's index on FAISS's own lists, with no pager,
// and prints a line of JSON, then every query as floats, then every query's Neighbours.
#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "apps/faiss/recall.h"
#include "apps/faiss/synthetic_vectors.h"
#include "apps/faiss/vector_file.h"

namespace farseal::apps {
namespace {

constexpr size_t default_queries = 1000;
constexpr size_t most_queries = 10'000;  // as many as BIGANN has
constexpr size_t brute_force_queries = 100;

struct ReferenceOptions {
  IndexOptions index;
  std::string queries;
  std::string ground_truth;
};

std::vector<float> read_queries(const std::string& path, size_t dimension) {
  VectorFile file(path, format_of_path(path), max_dimension);
  if (file.dimension() != dimension) {
    throw std::runtime_error(path + " has the wrong dimension: " + std::to_string(file.dimension()) +
                             ", and the base vectors have " + std::to_string(dimension));
  }
  return file.read(most_queries);
}

// Evenly spaced ids, in order.
std::vector<float> sample_base(const VectorIndex& index) {
  const faiss::InvertedLists& lists = index.lists();
  const u64 count = std::min<u64>(default_queries, index.vectors());
  const u64 stride = index.vectors() / count;
  std::vector<float> sample(count * index.dimension());
  for (size_t list = 0; list < lists.nlist; ++list) {
    for (size_t at = 0; at < lists.list_size(list); ++at) {
      const u64 id = lists.get_single_id(list, at);
      if (id % stride != 0 || id / stride >= count) continue;
      std::memcpy(&sample[id / stride * index.dimension()], lists.get_single_code(list, at), lists.code_size);
    }
  }
  return sample;
}

std::unique_ptr<faiss::InvertedLists> make_local_lists(size_t lists, size_t vector_bytes) {
  return std::make_unique<faiss::ArrayInvertedLists>(lists, vector_bytes);
}

template <typename Element>
void write(const std::vector<Element>& elements) {
  if (std::fwrite(elements.data(), sizeof(Element), elements.size(), stdout) != elements.size() ||
      std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

void print_reference(const ReferenceOptions& options, const DataSet& data) {
  if (!options.ground_truth.empty() && options.queries.empty())
    throw UsageError("--ground-truth needs --queries");
  const IndexPlan plan = options.index.plan(data);
  const size_t dimension = plan.base->dimension();

  // The small files come first, so that a mistake in one is found before the long load.
  std::vector<float> queries;
  if (!options.queries.empty()) {
    queries = read_queries(options.queries, dimension);
  } else if (options.index.vectors.empty()) {
    queries = SyntheticVectors(data.seed, SyntheticVectors::Role::queries).read(default_queries);
  }
  std::optional<GroundTruth> truth;
  if (!options.ground_truth.empty()) truth.emplace(options.ground_truth, queries.size() / dimension);

  const VectorIndex index(plan, make_local_lists);
  const bool queries_are_from_base = queries.empty();
  if (queries_are_from_base) queries = sample_base(index);
  std::vector<Neighbours> answers;
  for (size_t start = 0; start < queries.size(); start += dimension) {
    answers.push_back(index.search({&queries[start], dimension}));
  }

  const size_t judged = truth ? answers.size() : std::min(answers.size(), brute_force_queries);
  const double recall = truth ? truth->recall(index, answers)
                              : recall_by_brute_force(index, {queries.data(), judged * dimension}, answers,
                                                      queries_are_from_base);
  std::printf(R"({"dimension": %zu, "vectors": %)" PRIu64 R"(, "lists": %zu, "nprobe": %zu, "queries": %zu, )"
              R"("recall_queries": %zu, "recall": %.5f})"
              "\n",
              dimension, index.vectors(), index.lists().nlist, index.nprobe(), answers.size(), judged,
              recall);
  write(queries);
  write(answers);
}

}  // namespace
}  // namespace farseal::apps

int main(int argc, char** argv) {
  using namespace farseal::apps;
  ReferenceOptions options;
  std::vector<Flag> flags = options.index.flags();
  flags.push_back(text_flag("--queries", "FILE", options.queries));
  flags.push_back(text_flag("--ground-truth", "FILE", options.ground_truth));
  return run_command("faiss-reference", argc, argv, flags,
                     [&](const DataSet& data) { print_reference(options, data); });
}
