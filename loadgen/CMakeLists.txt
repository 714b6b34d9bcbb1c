add_library(farseal_load OBJECT native/load_loop.cc native/exports.cc)
