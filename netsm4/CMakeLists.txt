# Without libbpf or a clang that targets eBPF, the rest of Farseal still builds.
find_program(BPF_CLANG clang)
find_library(BPF_LIBRARY bpf)
find_path(BPF_INCLUDE_DIR bpf/libbpf.h)
if(BPF_CLANG)
  execute_process(COMMAND ${BPF_CLANG} --print-targets OUTPUT_VARIABLE clang_targets ERROR_QUIET)
endif()
if(BPF_INCLUDE_DIR)
  file(STRINGS ${BPF_INCLUDE_DIR}/bpf/libbpf.h libbpf_has_tc REGEX "bpf_tc_attach\\(")
  file(STRINGS ${BPF_INCLUDE_DIR}/bpf/libbpf.h libbpf_is_old REGEX "bpf_object__load_xattr\\(")
endif()
if(NOT BPF_LIBRARY OR NOT libbpf_has_tc OR libbpf_is_old OR NOT clang_targets MATCHES "bpf")
  message(WARNING "`farseal gateway` is left out: it needs clang and libbpf 1.0 or later")
  return()
endif()

# One object for each setting, so that its loops are unrolled and the verifier sees only that one.
set(objects)
foreach(blocks 1 2 4 8)
  foreach(rounds 1 2 4 8 16 32)
    set(object ${PROJECT_BINARY_DIR}/lib/netsm4/${blocks}x${rounds}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -ffreestanding -Wall -Wextra -Wshadow
        $<$<BOOL:${FARSEAL_TESTS}>:-Werror> -DBLOCKS=${blocks} -DROUNDS=${rounds}
        -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -I${PROJECT_SOURCE_DIR} -idirafter ${BPF_INCLUDE_DIR}
        -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
        -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/bpf/gateway.c -o ${object}
      DEPENDS bpf/gateway.c DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object})
  endforeach()
endforeach()
add_custom_target(netsm4_programs DEPENDS ${objects})

# Never built: it gives clang-tidy and editors a command for the eBPF source.
add_library(netsm4_program_for_lint OBJECT EXCLUDE_FROM_ALL bpf/gateway.c)
target_compile_definitions(netsm4_program_for_lint PRIVATE BLOCKS=8 ROUNDS=4)

add_library(farseal_netsm4 SHARED calls.cc data_plane.cc hooks.cc sm4.cc)
target_include_directories(farseal_netsm4 SYSTEM PRIVATE ${BPF_INCLUDE_DIR})
target_link_libraries(farseal_netsm4 PRIVATE ${BPF_LIBRARY})
target_link_options(farseal_netsm4 PRIVATE -Wl,--no-undefined)
add_dependencies(farseal_netsm4 netsm4_programs)
