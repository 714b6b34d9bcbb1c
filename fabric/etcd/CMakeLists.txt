find_package(CURL REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_library(farseal_etcd STATIC address.cc announce.cc entry.cc etcd.cc follow.cc http.cc http_failure.cc
  login.cc routine.cc)
# Only libcurl's headers: http.cc loads the library when a pool is first used.
target_include_directories(farseal_etcd SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(farseal_etcd PUBLIC farseal_posix PRIVATE nlohmann_json::nlohmann_json resolv ${CMAKE_DL_LIBS})
