# The unikernel runs static programs, so RocksDB brings the libraries that Debian built it with.
foreach(library rocksdb snappy z bz2 lz4 zstd gflags)
  find_library(${library}_archive lib${library}.a REQUIRED)
  list(APPEND rocksdb_archives ${${library}_archive})
endforeach()
find_library(rocksdb_shared rocksdb REQUIRED)

set(common service.cc program.cc)

add_farseal_program(array SOURCES array/main.cc ${common})
add_farseal_program(rocksdb
  SOURCES rocksdb/main.cc rocksdb/database.cc rocksdb/far_file_system.cc ${common}
  LINUX_LIBRARIES ${rocksdb_shared}
  STATIC_LIBRARIES ${rocksdb_archives})
