foreach(part pki handoff smt gateway)
  add_subdirectory(${part})
endforeach()
