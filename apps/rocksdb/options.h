// How RocksDB is set up. Loading writes one table of about `table_bytes` at a time.
#pragma once

#include <rocksdb/options.h>

#include "base/bytes.h"
#include "farseal.h"

namespace farseal::apps {

// Each table passes through a memtable, which may be far too. A small share of the data stays resident while
// it does; the bounds keep the number of files reasonable.
u64 choose_table_bytes(u64 data_bytes);

// The paper's: hashed tables, which can seek only to a key that they hold, and so cannot be compacted.
rocksdb::Options read_only_options(u64 table_bytes);
// Sorted tables, levelled compaction and far memtables.
rocksdb::Options writable_options(farseal_pager* pager, u64 data_bytes);
// Those options, for a load that flushes each table itself and rewrites none.
rocksdb::Options for_loading(rocksdb::Options options, u64 table_bytes);

u64 max_file_bytes(bool is_writable, u64 table_bytes);

}  // namespace farseal::apps
