# Gives farseal::farseal, farseal::guest and farseal::smt.
include(${CMAKE_CURRENT_LIST_DIR}/farseal-targets.cmake)
