add_executable(bench_echo echo_server.cc)
target_link_libraries(bench_echo PRIVATE tensord_stubs)

add_executable(bench_peak peak.cc)
target_include_directories(bench_peak PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_peak PRIVATE hwy::hwy Threads::Threads)

add_executable(bench_probe probe.cc)
target_link_libraries(bench_probe PRIVATE tensord::client tensord_formats)

add_executable(bench_soak_client soak_client.cc)
target_link_libraries(bench_soak_client PRIVATE tensord::client)
