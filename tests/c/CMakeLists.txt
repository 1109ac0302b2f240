enable_language(C)
find_package(Threads REQUIRED)
add_executable(c_interface interface.c)
# The C++ driver links, as it has the flags of a sanitizer.
set_target_properties(c_interface PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
target_compile_options(c_interface PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(c_interface PRIVATE tilewright::c Threads::Threads m)
add_test(NAME gemm.c_interface COMMAND c_interface)

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_compile_definitions(c_interface PRIVATE SANITIZED)
    return()
endif()
add_test(NAME package.consume_from_c COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/consumer ${CMAKE_CURRENT_BINARY_DIR}/consumer
    --build-generator ${CMAKE_GENERATOR}
    --build-options -DCMAKE_PREFIX_PATH=${prefix}
    --test-command manual)
set_tests_properties(package.consume_from_c PROPERTIES FIXTURES_REQUIRED installed)
