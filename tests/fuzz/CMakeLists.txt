# The libFuzzer programs, one .cmake file for each area. They need clang, so this is a project of its own: see
# `make fuzzers`.
cmake_minimum_required(VERSION 3.22)
project(farseal_fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include_directories(${root} ${root}/include)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

# NAME_fuzzer, from NAME_fuzzer.cc and the product's SOURCES, which are named from the top of the checkout.
function(add_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_SOURCES PREPEND ${root}/)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc ${ARG_SOURCES})
  target_link_libraries(${name}_fuzzer PRIVATE ${ARG_LIBRARIES})
endfunction()

file(GLOB areas CONFIGURE_DEPENDS *.cmake)
foreach(area ${areas})
  include(${area})
endforeach()
