# Static OpenSSL needs whatever the distribution built it with: on Debian 13, zlib and zstd.
find_package(PkgConfig REQUIRED)
pkg_check_modules(openssl REQUIRED QUIET libssl libcrypto)
add_library(app_common OBJECT command_line.cc program.cc service.cc smt_front.cc)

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
    SOURCES rocksdb/main.cc rocksdb/database.cc rocksdb/far_file_system.cc
    LINUX_LIBRARIES ${rocksdb_shared}
    STATIC_LIBRARIES ${rocksdb_archives})
endif()

if(HAVE_faiss)
  add_library(vector_index STATIC
    faiss/index_plan.cc faiss/synthetic_vectors.cc faiss/vector_block.cc faiss/vector_file.cc
    faiss/vector_index.cc)
  # A fused multiply-add would round differently on the CPUs that have one.
  target_compile_options(vector_index PRIVATE -ffp-contract=off)
  target_link_libraries(vector_index PUBLIC ${faiss_archives})

  add_application(faiss
    SOURCES faiss/main.cc faiss/far_lists.cc
    LINUX_LIBRARIES vector_index
    STATIC_LIBRARIES vector_index)
  # libgfortran calls this at exit through a weak reference, which a static link would leave null.
  target_link_options(faiss-unikernel PRIVATE -Wl,--undefined=pthread_mutex_destroy)
  add_executable(faiss-reference faiss/reference.cc faiss/recall.cc command_line.cc)
  target_link_libraries(faiss-reference PRIVATE vector_index)
endif()

add_library(kv_store STATIC kv/heap.cc kv/store.cc)
target_link_libraries(kv_store PUBLIC farseal farseal_crypto)
add_executable(kv kv/main.cc)
target_link_libraries(kv PRIVATE kv_store)
