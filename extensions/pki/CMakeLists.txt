# Whatever links this chooses between the shared and the static OpenSSL.
add_library(farseal_pki STATIC certificates.cc trust.cc)
target_link_libraries(farseal_pki PUBLIC farseal_posix)
