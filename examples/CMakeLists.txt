add_executable(example_by_hand by_hand.cpp)
add_executable(example_run_model run_model.c)
target_link_libraries(example_by_hand PRIVATE kiln::kiln)
target_link_libraries(example_run_model PRIVATE kiln::kiln)
