if(NOT HAVE_gateway)
  return()
endif()

# One object for each setting, so that its loops are unrolled and the verifier sees only that one.
set(objects)
foreach(blocks 1 2 4 8)
  foreach(rounds 1 2 4 8 16 32)
    set(object ${PROJECT_BINARY_DIR}/lib/gateway/${blocks}x${rounds}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${compile_ebpf} -Wall -Wextra -Wshadow $<$<BOOL:${strict}>:-Werror> -DBLOCKS=${blocks} -DROUNDS=${rounds}
        -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -I${PROJECT_SOURCE_DIR}
        -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/bpf/gateway.c -o ${object}
      DEPENDS bpf/gateway.c DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object})
  endforeach()
endforeach()
add_custom_target(gateway_programs DEPENDS ${objects})

# Never built: it gives clang-tidy and editors a command for the eBPF source.
add_library(gateway_program_for_lint OBJECT EXCLUDE_FROM_ALL bpf/gateway.c)
target_compile_definitions(gateway_program_for_lint PRIVATE BLOCKS=8 ROUNDS=4)

add_library(farseal_gateway SHARED calls.cc data_plane.cc hooks.cc sm4.cc)
target_link_libraries(farseal_gateway PRIVATE ${bpf_library})
target_link_options(farseal_gateway PRIVATE -Wl,--no-undefined)
add_dependencies(farseal_gateway gateway_programs)
