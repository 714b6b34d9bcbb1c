# Static OpenSSL needs whatever the distribution built it with: on Debian 13, zlib and zstd.
find_package(PkgConfig REQUIRED)
pkg_check_modules(openssl REQUIRED QUIET libssl libcrypto)
add_library(app_common OBJECT command_line.cc program.cc reassembler.cc service.cc smt_front.cc)

function(add_application name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINUX_LIBRARIES;STATIC_LIBRARIES" ${ARGN})
  add_farseal_program(${name}
    SOURCES ${ARG_SOURCES}
    LINUX_LIBRARIES app_common ${ARG_LINUX_LIBRARIES} farseal_smt_core OpenSSL::SSL
    STATIC_LIBRARIES app_common ${ARG_STATIC_LIBRARIES} farseal_smt_core farseal_pki ${openssl_STATIC_LDFLAGS})
endfunction()

add_application(array SOURCES array/main.cc)

if(HAVE_rocksdb)
  add_application(rocksdb
    SOURCES rocksdb/main.cc rocksdb/database.cc rocksdb/far_file_system.cc rocksdb/far_memtable.cc
      rocksdb/options.cc
    LINUX_LIBRARIES ${rocksdb_shared}
    STATIC_LIBRARIES ${rocksdb_archives})
endif()

if(HAVE_faiss)
  include(faiss/targets.cmake)
endif()

add_library(kv_store STATIC kv/heap.cc kv/store.cc)
target_link_libraries(kv_store PUBLIC farseal farseal_crypto)
add_executable(kv kv/main.cc)
target_link_libraries(kv PRIVATE kv_store)
