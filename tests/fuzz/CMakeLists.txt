# libFuzzer programs for SMT and for both ends of the memory node protocol. They need clang, so this is a project of its own:
# see `make fuzzers`.
cmake_minimum_required(VERSION 3.22)
project(farseal_fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include_directories(${root} ${root}/include)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

set(sources
  fabric/cluster/session.cc fabric/node_address.cc fabric/tcp/control_socket.cc fabric/tcp/tcp_channel.cc
  fabric/wire/cmac.cc fabric/wire/conversation.cc fabric/wire/tenant.cc memnode/landlord.cc memnode/ledger.cc memnode/pool_memory.cc
  memnode/chunks/holdings.cc memnode/chunks/queue_pair_group.cc memnode/chunks/shelf.cc memnode/chunks/store.cc
  memnode/rnic/chain.cc memnode/rnic/windows.cc memnode/tcp_responder.cc memnode/tenancy.cc memnode/truncation_guard.cc posix/mapping.cc posix/socket.cc
  posix/threads.cc posix/typed_file.cc secure_path/engines/cpu_features.cc)
list(TRANSFORM sources PREPEND ${root}/)
add_library(protocol STATIC ${sources})

find_package(OpenSSL 3 REQUIRED)
file(GLOB smt_sources ${root}/smt/endpoint*.cc ${root}/smt/transport*.cc ${root}/pki/*.cc)
foreach(name credentials inbox packet record_nic records secrets session ticket tls_handshake zero_rtt)
  list(APPEND smt_sources ${root}/smt/${name}.cc)
endforeach()
add_executable(smt_fuzzer smt_fuzzer.cc ${smt_sources} ${root}/fabric/rnic/engine.cc)
target_link_libraries(smt_fuzzer PRIVATE protocol OpenSSL::SSL)

foreach(name node_fuzzer tenant_fuzzer)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE protocol)
endforeach()
