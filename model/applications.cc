#include "model/applications.h"

namespace farseal::model {
namespace {

// The tables of apps/rocksdb: a key of 50 bytes, a value of 1,024 and their headers, and a hash index with
// two buckets of four bytes for each key.
constexpr u64 record_bytes = 1084;
constexpr u64 index_bytes_per_record = 8;
constexpr u64 scan_records = 100;
constexpr u64 requests_per_scan = 100;
// A key shares its bucket with probability 1 - e^-0.5, and a search then visits the other's record.
constexpr u64 collisions_per_thousand = 393;

struct Draws {
  u64 seed;
  u64 count = 0;

  Draws(u64 workload_seed, u64 number) : seed(apps::seeded_word(workload_seed, number)) {}
  u64 below(u64 limit) { return apps::seeded_word(seed, count++) % limit; }
};

bool draws_scan(Draws& draws) { return draws.below(requests_per_scan) == 0; }

void read_record(Node& node, u64 record) {
  node.read(record * record_bytes / page_bytes);
  node.read(((record + 1) * record_bytes - 1) / page_bytes);
}

void answer_rocksdb(Node& node, Draws draws) {
  const bool is_scan = draws_scan(draws);
  const u64 records = node.settings().pages * page_bytes / (record_bytes + index_bytes_per_record);
  const u64 first = draws.below(records - scan_records);
  node.read((records * record_bytes + draws.below(records) * index_bytes_per_record) / page_bytes);
  if (draws.below(1000) < collisions_per_thousand)
    node.read(draws.below(records) * record_bytes / page_bytes);
  if (!is_scan) return read_record(node, first);
  for (u64 record = first; record < first + scan_records; ++record) {
    read_record(node, record);
    node.timeline().work(node.settings().costs.item);
  }
}

void answer_faiss(Node& node, Draws draws, u64 list_pages) {
  const dilos::PageNumber first = draws.below(node.settings().pages / list_pages) * list_pages;
  node.prefetch(first, list_pages);
  for (dilos::PageNumber page = first; page < first + list_pages; ++page) {
    node.read(page);
    node.timeline().work(node.settings().costs.item);
  }
}

}  // namespace

void Workload::answer(Node& node, u64 seed, u64 number) const {
  Draws draws(seed, number);
  node.timeline().work(node.settings().costs.request);
  switch (application) {
    case Application::array:
      return node.read(draws.below(node.settings().pages));
    case Application::rocksdb:
      return answer_rocksdb(node, draws);
    case Application::faiss:
      return answer_faiss(node, draws, list_pages);
  }
}

bool Workload::is_timed(u64 seed, u64 number) const {
  Draws draws(seed, number);
  return application != Application::rocksdb || !draws_scan(draws);
}

}  // namespace farseal::model
