# Included by apps/CMakeLists.txt, so paths start from apps/.
add_library(vector_index STATIC
  faiss/index_plan.cc faiss/synthetic_vectors.cc faiss/vector_block.cc faiss/vector_file.cc
  faiss/vector_index.cc)
# A fused multiply-add would round differently on the CPUs that have one.
target_compile_options(vector_index PRIVATE -ffp-contract=off)
target_link_libraries(vector_index PUBLIC ${faiss_archives})

add_application(faiss
  SOURCES faiss/main.cc faiss/far_lists.cc
  LINUX_LIBRARIES vector_index
  STATIC_LIBRARIES vector_index)
# libgfortran calls this at exit through a weak reference, which a static link would leave null.
target_link_options(faiss-unikernel PRIVATE -Wl,--undefined=pthread_mutex_destroy)
add_executable(faiss-reference faiss/reference.cc faiss/recall.cc command_line.cc)
target_link_libraries(faiss-reference PRIVATE vector_index)
