add_executable(tilewright_example_linear linear.cpp)
set_target_properties(tilewright_example_linear PROPERTIES OUTPUT_NAME linear)
target_link_libraries(tilewright_example_linear PRIVATE tilewright::gemm)
tilewright_warnings(tilewright_example_linear)
if(TILEWRIGHT_TESTS)
    add_test(NAME example.linear COMMAND tilewright_example_linear)
endif()

add_subdirectory(tile)
