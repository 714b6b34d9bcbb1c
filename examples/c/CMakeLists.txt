# A project of its own, which builds against an installed Farseal: see docs/install.md.
cmake_minimum_required(VERSION 3.22)
project(far_example LANGUAGES C)

find_package(farseal 0.1 REQUIRED)

add_executable(example example.c)
target_link_libraries(example PRIVATE farseal::farseal)

add_executable(example-guest example.c)
target_link_libraries(example-guest PRIVATE farseal::guest -static)
