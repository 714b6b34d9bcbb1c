# The features that need a library which a machine may lack, or have too old. Each sets HAVE_<name>, by building a
# program of probes/. The ones that are off go into lib/features.json, where the `farseal` command finds why.
set(probes ${CMAKE_CURRENT_LIST_DIR}/probes)
set(features_off)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/probes)

# Sets VARIABLE to the libraries of these file names, with a NOTFOUND for each that is absent. Nothing is cached,
# since packages come and go. -Dlibfaiss.a=PATH, for example, chooses one.
function(find_libraries variable)
  set(paths)
  foreach(name ${ARGN})
    find_library(${name} ${name} PATH_SUFFIXES lapack blas NO_CACHE)
    list(APPEND paths ${${name}})
  endforeach()
  set(${variable} ${paths} PARENT_SCOPE)
endfunction()

# Sets HAVE_<name> to whether probes/<name>.cc links with the other arguments. A success is remembered for as long
# as the libraries and the probe stay as they are.
function(probe name)
  set(log ${PROJECT_BINARY_DIR}/probes/${name}.log)
  set(HAVE_${name} FALSE PARENT_SCOPE)
  if(ARGN MATCHES "([^;]+)-NOTFOUND")
    file(WRITE ${log} "${CMAKE_MATCH_1} was not found\n")
    return()
  endif()
  set(inputs "${CMAKE_CXX_FLAGS}")
  foreach(input ${probes}/${name}.cc ${ARGN})
    file(TIMESTAMP ${input} changed UTC)
    string(APPEND inputs " ${input}@${changed}")
  endforeach()
  if(NOT inputs STREQUAL "${PROBED_${name}}")
    # A sanitizer's runtime cannot be linked statically.
    try_compile(probe_links ${PROJECT_BINARY_DIR}/probes ${probes}/${name}.cc
      COMPILE_DEFINITIONS -fno-sanitize=all LINK_LIBRARIES ${ARGN} -fno-sanitize=all OUTPUT_VARIABLE output)
    file(WRITE ${log} "${output}")
    if(NOT probe_links)
      return()
    endif()
    set(PROBED_${name} "${inputs}" CACHE INTERNAL "")
  endif()
  set(HAVE_${name} TRUE PARENT_SCOPE)
endfunction()

# Unless HAVE_<name>, says that WHAT is off. The other arguments are patterns of the files that are then not built.
function(feature name what needs)
  if(HAVE_${name})
    return()
  endif()
  set(line "${what} is off: it needs ${needs} (see ${PROJECT_BINARY_DIR}/probes/${name}.log)")
  if(strict)
    message(SEND_ERROR "${line}. Its tests would be skipped, which -DFARSEAL_STRICT=OFF allows.")
  endif()
  # A notice would be hidden at the Makefile's log level, and a warning takes several lines.
  execute_process(COMMAND ${CMAKE_COMMAND} -E echo "farseal: ${line}")
  list(JOIN ARGN "\", \"" files)
  list(APPEND features_off "{\"name\": \"${name}\", \"what\": \"${what}\", \"needs\": \"${needs}\", \"files\": [\"${files}\"]}")
  set(features_off ${features_off} PARENT_SCOPE)
endfunction()

# The unikernel runs static programs, so RocksDB brings whichever of these the distribution built it with.
find_libraries(rocksdb_helpers libsnappy.a libz.a libbz2.a liblz4.a libzstd.a libgflags.a liburing.a)
list(FILTER rocksdb_helpers EXCLUDE REGEX "-NOTFOUND$")
find_libraries(rocksdb_archives librocksdb.a)
list(APPEND rocksdb_archives ${rocksdb_helpers})
find_libraries(rocksdb_shared librocksdb.so)
if(rocksdb_shared)
  probe(rocksdb ${rocksdb_archives} -static)
else()
  probe(rocksdb ${rocksdb_shared})
endif()
feature(rocksdb "the RocksDB application" "RocksDB 7.8 or later, shared and static" libexec/rocksdb-*)

# FAISS refers to BLAS and LAPACK, though our index never calls them. The reference versions start no threads and
# reserve no buffers, so they are preferred to whichever the system has selected.
find_libraries(faiss_archives libfaiss.a liblapack.a libblas.a)
list(APPEND faiss_archives gfortran quadmath gomp)
probe(faiss ${faiss_archives} -static)
feature(faiss "the FAISS application" "FAISS 1.7.3 or later, with static BLAS, LAPACK and gfortran" libexec/faiss-*)

find_libraries(rdma_libraries librdmacm.so libmlx5.so libibverbs.so)
probe(rdma ${rdma_libraries})
feature(rdma "rdma://" "rdma-core 44 or later"
  libexec/check-nic tests/programs/check-fake-nic tests/programs/foreign-keys)

find_libraries(bpf_library libbpf.so)
probe(gateway ${bpf_library})
find_program(bpf_clang clang NO_CACHE)
find_path(bpf_headers bpf/libbpf.h NO_CACHE)
set(compile_ebpf ${bpf_clang} -target bpf -mcpu=v3 -O2 -g -ffreestanding -idirafter ${bpf_headers}
  -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
if(HAVE_gateway)
  execute_process(COMMAND ${compile_ebpf} -c ${probes}/ebpf.c -o ${PROJECT_BINARY_DIR}/probes/ebpf.o
    RESULT_VARIABLE status ERROR_VARIABLE output)
  if(NOT status EQUAL 0)
    file(WRITE ${PROJECT_BINARY_DIR}/probes/gateway.log "${bpf_clang}: ${status}\n${output}")
    set(HAVE_gateway FALSE)
  endif()
endif()
feature(gateway "`farseal gateway`" "libbpf 1.0 or later, and a clang that targets eBPF"
  lib/libfarseal_gateway.so lib/gateway/* libexec/bench-gateway)

probe(nbdkit)
feature(nbdkit "`farseal disk` and `farseal swap`" "the headers of nbdkit 1.30 or later" lib/nbdkit-farseal-plugin.so)

find_libraries(nbd_library libnbd.so)
probe(libnbd ${nbd_library})
feature(libnbd "`farseal bench disk`" "libnbd" libexec/bench-disk)

find_libraries(isal_library libisal.so)
probe(isal ${isal_library})
feature(isal "`farseal bench seal`" "ISA-L" libexec/bench-seal)

list(JOIN features_off ",\n" features_off)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/lib/features.json CONTENT "{\"format\": 1, \"off\": [\n${features_off}\n]}\n")
