// A RocksDB file system whose files are far regions.
#pragma once

#include <rocksdb/file_system.h>

#include <memory>

#include "farseal.h"

namespace farseal::apps {

// Each file reserves `max_file_bytes` of addresses, so that it never moves and random reads can return
// pointers into it, as they do from a mapped file. Nothing reaches the host's file system.
std::shared_ptr<rocksdb::FileSystem> make_far_file_system(farseal_pager* pager, size_t max_file_bytes);

}  // namespace farseal::apps
