# Decides whether this build has GPU code (TILEWRIGHT_CUDA), and for which TILEWRIGHT_TARGETS.
include(${CMAKE_CURRENT_LIST_DIR}/TilewrightTargets.cmake)

set(TILEWRIGHT_ARCHS "" CACHE STRING
    "GPU targets, such as 90a;120f, or none. If empty: the environment's, else the GPUs found")

# The cache variable wins, unless the environment is the only one of the two that has changed.
if(NOT "$ENV{TILEWRIGHT_ARCHS}" STREQUAL "" AND DEFINED _TILEWRIGHT_LAST_OPTION
   AND NOT "$ENV{TILEWRIGHT_ARCHS}" STREQUAL "${_TILEWRIGHT_LAST_ENVIRONMENT}"
   AND "${TILEWRIGHT_ARCHS}" STREQUAL "${_TILEWRIGHT_LAST_OPTION}")
    set_property(CACHE TILEWRIGHT_ARCHS PROPERTY VALUE "")
endif()
set(_TILEWRIGHT_LAST_OPTION "${TILEWRIGHT_ARCHS}" CACHE INTERNAL "")
set(_TILEWRIGHT_LAST_ENVIRONMENT "$ENV{TILEWRIGHT_ARCHS}" CACHE INTERNAL "")

string(STRIP "${TILEWRIGHT_ARCHS}" tilewright_request)
if(tilewright_request STREQUAL "")
    string(STRIP "$ENV{TILEWRIGHT_ARCHS}" tilewright_request)
endif()
string(TOLOWER "${tilewright_request}" tilewright_request)

set(tilewright_nvcc "${CMAKE_CUDA_COMPILER}")
if(NOT tilewright_nvcc)
    set(tilewright_nvcc "$ENV{CUDACXX}")
endif()
if(NOT tilewright_nvcc)
    unset(tilewright_nvcc)
    find_program(tilewright_nvcc nvcc NO_CACHE
        PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()

if(tilewright_request STREQUAL "")
    _tilewright_detect_targets(tilewright_request)
    if(tilewright_request STREQUAL "")
        set(tilewright_request none)
    elseif(NOT tilewright_nvcc)
        message(WARNING "Found a GPU but no nvcc. Put CUDA 12.8 or newer on PATH to use the GPU.")
        set(tilewright_request none)
    endif()
endif()

if(tilewright_request STREQUAL "none")
    set(TILEWRIGHT_CUDA OFF)
    set(TILEWRIGHT_TARGETS "")
    message(STATUS "tilewright: CPU only. TILEWRIGHT_ARCHS=90a, for example, adds GPU code")
    return()
endif()

set(TILEWRIGHT_CUDA ON)
_tilewright_parse_targets(TILEWRIGHT_TARGETS "${tilewright_request}")
if(NOT tilewright_nvcc)
    message(FATAL_ERROR "Building for ${TILEWRIGHT_TARGETS} needs nvcc. Put CUDA 12.8 or newer on "
        "PATH, or set TILEWRIGHT_ARCHS=none to build for the CPU only.")
endif()
if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
    set(CMAKE_CUDA_COMPILER "${tilewright_nvcc}" CACHE FILEPATH "CUDA compiler" FORCE)
endif()

# Older CMake refuses the suffix f while it tests the compiler, but takes it afterwards.
set(CMAKE_CUDA_ARCHITECTURES 80)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
_tilewright_architectures(CMAKE_CUDA_ARCHITECTURES "${tilewright_request}"
    ${CMAKE_CUDA_COMPILER_VERSION})
message(STATUS "tilewright: GPU code for ${TILEWRIGHT_TARGETS}")
