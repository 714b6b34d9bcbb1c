add_library(farseal_trust STATIC authority.cc sealed_link.cc server.cc)
target_link_libraries(farseal_trust PUBLIC farseal_network farseal_pki OpenSSL::SSL)

# Regions are pagers of the Linux host, so whatever links this links that too.
add_library(farseal_handoff OBJECT closure.cc manifest.cc monitor.cc region.cc slot_mover.cc)
target_link_libraries(farseal_handoff PUBLIC farseal_trust farseal_process_host)

# The hand-off calls of include/farseal.h are in the same library as the rest.
target_sources(farseal PRIVATE api.cc)
target_link_libraries(farseal PRIVATE farseal_handoff)
