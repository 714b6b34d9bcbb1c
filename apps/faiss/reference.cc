// faiss-reference: the all-local run. It builds the server's index on FAISS's own lists, with no pager,
// and prints a line of JSON, then every query as floats, then every query's Neighbours.
// With --queries and --ground-truth, an .fbin file and an .ibin file of ten ids a row come ahead of the base
// on standard input. Those flags give only the names of the files that they were made from.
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

GroundTruth read_truth(const std::string& name) {
  VectorFile file("-", {VectorFormat::Component::integer, true}, search_neighbours);
  GroundTruth truth{name, {}};
  for (std::vector<u32> row; !(row = file.read_ids()).empty();)
    truth.ids.insert(truth.ids.end(), row.begin(), row.end());
  return truth;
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
  std::vector<float> queries;
  if (!options.queries.empty()) {
    queries = VectorFile("-", {VectorFormat::Component::real, true}, max_dimension).read(most_queries);
  } else if (options.index.vectors.empty()) {
    queries = SyntheticVectors(data.seed, SyntheticVectors::Role::queries).read(default_queries);
  }
  std::optional<GroundTruth> truth;
  if (!options.ground_truth.empty()) truth = read_truth(options.ground_truth);
  const IndexPlan plan = options.index.plan(data);
  const size_t dimension = plan.base->dimension();
  if (queries.size() % dimension != 0 ||
      (truth && (queries.empty() || truth->ids.size() != queries.size() / dimension * search_neighbours))) {
    throw UsageError("the queries do not fit the base, or the ground truth the queries");
  }

  const VectorIndex index(plan, make_local_lists);
  const bool queries_are_from_base = queries.empty();
  if (queries_are_from_base) queries = sample_base(index);
  std::vector<Neighbours> answers;
  for (size_t start = 0; start < queries.size(); start += dimension) {
    answers.push_back(index.search({&queries[start], dimension}));
  }

  const size_t judged = truth ? answers.size() : std::min(answers.size(), brute_force_queries);
  const double recall = truth ? recall_by_ground_truth(index, queries, answers, *truth, brute_force_queries)
                              : recall_by_brute_force(index, {queries.data(), judged * dimension}, answers,
                                                      queries_are_from_base);
  std::printf(R"({"dimension": %zu, "vectors": %)" PRIu64 R"(, "lists": %zu, "nprobe": %zu, "queries": %zu, )"
              R"("recall_queries": %zu, "recall": %.5f, "metric": "%s"})"
              "\n",
              dimension, index.vectors(), index.lists().nlist, index.nprobe(), answers.size(), judged, recall,
              options.index.metric.c_str());
  write(queries);
  write(answers);
}

}  // namespace
}  // namespace farseal::apps

int main(int argc, char** argv) {
  using namespace farseal::apps;
  ReferenceOptions options;
  std::vector<Flag> flags = options.index.flags();
  flags.push_back(text_flag("--queries", "NAME", options.queries));
  flags.push_back(text_flag("--ground-truth", "NAME", options.ground_truth));
  return run_command("faiss-reference", argc, argv, flags,
                     [&](const DataSet& data) { print_reference(options, data); });
}
