set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/programs)

add_farseal_program(pages SOURCES pages.cc)
add_farseal_program(yielding SOURCES yielding.cc forced_faults.S)

# Knows nothing of Farseal, so Linux itself can show what the right results are.
add_library(linux_calls_objects OBJECT linux_calls.cc)
foreach(linking static static-pie)
  add_executable(linux_calls-${linking} $<TARGET_OBJECTS:linux_calls_objects>)
  target_link_libraries(linux_calls-${linking} PRIVATE Threads::Threads -${linking})
endforeach()
set_target_properties(linux_calls-static PROPERTIES POSITION_INDEPENDENT_CODE OFF)
