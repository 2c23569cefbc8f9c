add_executable(bench_host_cost host_cost.cpp)
target_link_libraries(bench_host_cost PRIVATE kiln::kiln)

# The C++ and C part of interfaces.py.
find_package(fmt CONFIG REQUIRED)
add_executable(bench_call_times call_times.cpp)
target_link_libraries(bench_call_times PRIVATE kiln::kiln fmt::fmt)
