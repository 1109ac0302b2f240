cmake_minimum_required(VERSION 3.25)
project(tilewright VERSION 0.1.0 LANGUAGES CXX)

option(TILEWRIGHT_PYTHON "Build the Python extension" OFF)
option(TILEWRIGHT_EXAMPLES "Build the examples" OFF)
option(TILEWRIGHT_TESTS "Build the tests, with warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_EXTENSIONS OFF)

include(cmake/Cuda.cmake)
include(cmake/Warnings.cmake)

add_library(tilewright_tile INTERFACE)
add_library(tilewright::tile ALIAS tilewright_tile)
set_target_properties(tilewright_tile PROPERTIES EXPORT_NAME tile)
target_include_directories(tilewright_tile INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(tilewright_tile INTERFACE
    cxx_std_20 $<$<BOOL:$<CUDA_COMPILER_ID>>:cuda_std_20>)

add_subdirectory(src)
if(TILEWRIGHT_PYTHON)
    add_subdirectory(python)
endif()
if(TILEWRIGHT_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
