# A user's project: plain C++, on the installed package or on a copy of the source.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(TILEWRIGHT_SOURCE)
    add_subdirectory(${TILEWRIGHT_SOURCE} tilewright)
else()
    find_package(tilewright REQUIRED)
endif()
add_executable(linear ../../examples/linear.cpp)
target_link_libraries(linear PRIVATE tilewright::gemm)
