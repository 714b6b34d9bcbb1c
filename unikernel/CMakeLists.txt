add_library(farseal-guest STATIC library/api.cc)
