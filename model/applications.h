// The pages that each application's request reads, and the work between them. None of their code runs.
#pragma once

#include "model/node.h"

namespace farseal::model {

enum class Application : u8 { array, rocksdb, faiss };
inline constexpr std::array<const char*, 3> application_names{"array", "rocksdb", "faiss"};

struct Workload {
  Application application = Application::array;
  u64 list_pages = 1;  // in each of FAISS's inverted lists

  // A request is a function of its number and the seed alone, so every system gets the same ones.
  void answer(Node& node, u64 seed, u64 number) const;
  // As in the paper, RocksDB's SCANs are load, and only its GETs are timed.
  bool is_timed(u64 seed, u64 number) const;
};

}  // namespace farseal::model
