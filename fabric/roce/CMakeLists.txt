add_core_library(farseal_roce connection.cc device.cc icrc.cc packet.cc requester.cc)
target_link_libraries(farseal_roce PUBLIC farseal_crypto)
target_link_libraries(farseal_roce_kernel PUBLIC farseal_crypto_kernel)
