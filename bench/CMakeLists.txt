add_executable(bench_host_cost host_cost.cpp)
target_link_libraries(bench_host_cost PRIVATE kiln::kiln)
