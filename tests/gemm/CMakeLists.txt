add_executable(tilewright_gemm_tests
    api_test.cpp codec_test.cpp formats_test.cpp matmul_test.cpp moe_test.cpp schedule_test.cpp)
target_include_directories(tilewright_gemm_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilewright_gemm_tests PRIVATE tilewright::gemm GTest::gtest_main)
tilewright_warnings(tilewright_gemm_tests)

include(GoogleTest)
gtest_discover_tests(tilewright_gemm_tests TEST_PREFIX gemm. DISCOVERY_MODE PRE_TEST)
