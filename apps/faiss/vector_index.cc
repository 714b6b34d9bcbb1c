#include "apps/faiss/vector_index.h"

#include <faiss/Clustering.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/faiss/faiss_id.h"
#include "apps/faiss/vector_block.h"

// Declared here because only GCC can see its <omp.h>, and the lint uses Clang.
extern "C" void omp_set_num_threads(int threads);

namespace farseal::apps {
namespace {

constexpr u64 training_vectors_per_list = 40;
constexpr int training_rounds = 6;
constexpr u64 vectors_per_batch = 256;

// OpenMP's limit belongs to the calling thread.
void use_only_this_thread() { omp_set_num_threads(1); }

faiss::MetricType faiss_metric(Metric metric) {
  return metric == Metric::l2 ? faiss::METRIC_L2 : faiss::METRIC_INNER_PRODUCT;
}

// Finds the nearest centroid of many vectors at once. FAISS's own flat index would use BLAS for that.
class Assigner final : public faiss::IndexFlat {
 public:
  Assigner(FaissId dimension, Metric metric) : IndexFlat(dimension, faiss_metric(metric)), metric_(metric) {}

  void search(FaissId count, const float* points, FaissId neighbours, float* distances, FaissId* nearest,
              const faiss::SearchParameters* /*parameters*/) const override {
    if (neighbours != 1) throw std::logic_error("the assigner finds only the nearest centroid");
    std::fill_n(distances, count, std::numeric_limits<float>::infinity());
    const std::span centroids(get_xb(), ntotal * d);
    for (FaissId first = 0; first < ntotal; first += VectorBlock::capacity) {
      const VectorBlock block(centroids.subspan(first * d), d);
      for (FaissId point = 0; point < count; ++point) {
        const VectorBlock::Distances found = block.distances(metric_, points + point * d);
        const float* least = std::min_element(found.data(), found.data() + block.size());
        if (*least >= distances[point]) continue;
        distances[point] = *least;
        nearest[point] = first + (least - found.data());
      }
    }
    if (metric_ != Metric::l2) std::transform(distances, distances + count, distances, std::negate());
  }

 private:
  Metric metric_;
};

// Leaves the centroids in the assigner too.
std::vector<float> train(const std::vector<float>& sample, u64 lists, faiss::Index& assigner) {
  faiss::Clustering clustering(assigner.d, static_cast<int>(lists));
  clustering.niter = training_rounds;
  clustering.spherical = assigner.metric_type != faiss::METRIC_L2;  // as IndexIVF trains for inner products
  clustering.min_points_per_centroid = 1;                           // or a small base draws a warning
  clustering.train(static_cast<FaissId>(sample.size()) / assigner.d, sample.data(), assigner);
  return std::move(clustering.centroids);
}

void add(const std::vector<float>& vectors, const faiss::Index& assigner, faiss::IndexIVFFlat& index) {
  std::vector<FaissId> lists(vectors.size() / index.d);
  const auto count = static_cast<FaissId>(lists.size());
  assigner.assign(count, vectors.data(), lists.data());
  index.add_core(count, vectors.data(), nullptr, lists.data());
}

}  // namespace

VectorIndex::VectorIndex(const IndexPlan& plan, const ListMaker& make_lists)
    : metric_(plan.metric), centroids_(static_cast<FaissId>(plan.base->dimension()), faiss_metric(metric_)) {
  use_only_this_thread();
  std::vector<float> batch =
      prepared(plan.base->read(std::min(plan.most_vectors, plan.lists * training_vectors_per_list)));
  const u64 list_count = std::min(plan.lists, batch.size() / centroids_.d);
  Assigner assigner(centroids_.d, metric_);
  centroids_.add(static_cast<FaissId>(list_count), train(batch, list_count, assigner).data());

  index_ =
      std::make_unique<faiss::IndexIVFFlat>(&centroids_, centroids_.d, list_count, faiss_metric(metric_));
  index_->nprobe = std::min(plan.nprobe, list_count);
  index_->replace_invlists(make_lists(list_count, index_->code_size).release(), true);
  while (!batch.empty()) {
    add(batch, assigner, *index_);
    batch = prepared(plan.base->read(std::min(plan.most_vectors - vectors(), vectors_per_batch)));
  }
}

// In doubles, since the square of a tiny component is 0 as a float.
std::vector<float> VectorIndex::prepared(std::vector<float> vectors) const {
  for (size_t start = 0; metric_ == Metric::cosine && start < vectors.size(); start += centroids_.d) {
    const std::span vector(&vectors[start], centroids_.d);
    double squares = 0;
    for (const double component : vector) squares += component * component;
    const double scale = squares > 0 ? 1 / std::sqrt(squares) : 0;
    for (float& component : vector) component = static_cast<float>(component * scale);
  }
  return vectors;
}

// The two halves of IndexIVF::search, which itself updates global statistics without a lock.
Neighbours VectorIndex::search(std::span<const float> query) const {
  use_only_this_thread();
  std::vector<float> scaled;
  if (metric_ == Metric::cosine) query = scaled = prepared({query.begin(), query.end()});
  std::vector<FaissId> probed(nprobe());
  std::vector<float> centroid_distances(nprobe());
  centroids_.search(1, query.data(), static_cast<FaissId>(nprobe()), centroid_distances.data(),
                    probed.data());

  Neighbours nearest{};
  faiss::IndexIVFStats statistics;
  index_->search_preassigned(1, query.data(), search_neighbours, probed.data(), centroid_distances.data(),
                             nearest.distances.data(), nearest.ids.data(), false, nullptr, &statistics);
  return nearest;
}

}  // namespace farseal::apps
