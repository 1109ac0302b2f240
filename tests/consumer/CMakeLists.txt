# A user's project: plain C++, on the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tilewright REQUIRED)
add_executable(linear ../../examples/linear.cpp)
target_link_libraries(linear PRIVATE tilewright::gemm)
