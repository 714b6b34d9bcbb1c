add_core_library(farseal_crypto
  aesni_pass.cc cmac.cc cpu_engine.cc cpu_features.cc crc64.cc known_answer.cc page_key.cc page_mac.cc vaes_pass.cc
  vaes512_pass.cc)

# Only these files may use instructions beyond x86-64's baseline. They are optimised in every build
# type, since unoptimised code would leave round keys on the stack.
set_source_files_properties(aesni_pass.cc PROPERTIES COMPILE_OPTIONS "-O2;-maes;-mpclmul;-msse4.1;-mno-avx")
set_source_files_properties(vaes_pass.cc PROPERTIES COMPILE_OPTIONS "-O2;-maes;-mpclmul;-mavx2;-mvaes;-mvpclmulqdq")
# gcc 12 takes the deliberately undefined operands of its own AVX-512 intrinsics for mistakes.
set_source_files_properties(vaes512_pass.cc PROPERTIES COMPILE_OPTIONS
  "-O2;-maes;-mpclmul;-mavx512f;-mavx512bw;-mavx512vl;-mvaes;-mvpclmulqdq;-Wno-uninitialized;-Wno-maybe-uninitialized")
# The tests of what the engines leave in registers and on the stack see them compiled file by file.
set_property(SOURCE aesni_pass.cc cpu_engine.cc known_answer.cc page_key.cc vaes_pass.cc vaes512_pass.cc
  APPEND PROPERTY COMPILE_OPTIONS -fno-lto)

find_library(GCRYPT_LIBRARY gcrypt REQUIRED)
add_library(farseal_gcrypt STATIC gcrypt/engine.cc)
target_link_libraries(farseal_gcrypt PUBLIC farseal_crypto ${GCRYPT_LIBRARY})
