# The simulator's tests link these two as well.
foreach(part matmul moe)
    add_library(${part}_tests OBJECT ${part}_test.cpp)
    target_include_directories(${part}_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${part}_tests PUBLIC tilewright::tile GTest::gtest)
    tilewright_warnings(${part}_tests)
endforeach()
target_sources(matmul_tests PRIVATE plain_test.cpp)

add_executable(tilewright_gemm_tests
    api_test.cpp codec_test.cpp formats_test.cpp schedule_test.cpp threads_test.cpp)
target_include_directories(tilewright_gemm_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilewright_gemm_tests
    PRIVATE matmul_tests moe_tests tilewright::gemm GTest::gtest_main)
tilewright_warnings(tilewright_gemm_tests)

include(GoogleTest)
gtest_discover_tests(tilewright_gemm_tests TEST_PREFIX gemm. DISCOVERY_MODE PRE_TEST)
