cmake_minimum_required(VERSION 3.22)
file(READ cli/farseal/__init__.py package_text)
string(REGEX MATCH "__version__ = \"([0-9.]+)\"" version_line "${package_text}")
project(farseal VERSION ${CMAKE_MATCH_1} LANGUAGES C CXX ASM)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/farseal/__init__.py)

option(FARSEAL_TESTS "Build the tests" OFF)
# The releases that we test on have every library, and compilers whose warnings we have seen.
cmake_host_system_information(RESULT release QUERY DISTRIB_ID DISTRIB_VERSION_ID)
set(tested_release OFF)
if(release MATCHES "^debian;1[23]$")
  set(tested_release ON)
endif()
option(FARSEAL_STRICT "With the tests, a warning or a feature that is off stops the build" ${tested_release})
set(strict OFF)
if(FARSEAL_TESTS AND FARSEAL_STRICT)
  set(strict ON)
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)

add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${strict}>:-Werror>)
# So that an image does not depend on the folder in which it was built.
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -ffile-prefix-map=${PROJECT_BINARY_DIR}=build)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# pip installs no system packages. It shows this if the build then fails.
if(SKBUILD)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup.sh build --list OUTPUT_VARIABLE missing_packages
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(missing_packages)
    message(WARNING "Packages are missing. Run: sudo apt install ${missing_packages}")
  endif()
endif()

find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
include(cmake/features.cmake)
include(cmake/targets.cmake)

foreach(part base/posix crypto secure_path fabric dilos adios launch memnode linux disk unikernel extensions apps model loadgen cli bench)
  add_subdirectory(${part})
endforeach()

# What `farseal demo` runs, and the program with which `farseal doctor` tries a boot.
if(HAVE_rocksdb)
  add_custom_target(demo DEPENDS farseal-kernel farseal_cli rocksdb-unikernel bench-guest-hello)
else()
  add_custom_target(demo COMMAND ${CMAKE_COMMAND} -E false COMMENT "The demo cannot run while RocksDB is off")
endif()

include(cmake/install.cmake)
if(FARSEAL_TESTS)
  add_subdirectory(tests)
endif()
