// RocksDB's own skip list, with its nodes in a far region. A memtable is otherwise on the heap, which on
// Linux is not far and does not count against --local.
#pragma once

#include <rocksdb/memtablerep.h>

#include <memory>

#include "farseal.h"

namespace farseal::apps {

// Each memtable reserves `max_bytes` of addresses, and takes one writer at a time.
std::shared_ptr<rocksdb::MemTableRepFactory> make_far_memtables(farseal_pager* pager, size_t max_bytes);

}  // namespace farseal::apps
