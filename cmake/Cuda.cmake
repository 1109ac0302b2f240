# Decides whether this build has GPU code (TILEWRIGHT_CUDA), and for which TILEWRIGHT_TARGETS.
include(${CMAKE_CURRENT_LIST_DIR}/TilewrightTargets.cmake)

set(TILEWRIGHT_ARCHS "" CACHE STRING
    "GPU targets, such as 90a;120f, or none. If empty: CMake's, the environment's or the GPUs found")

# The cache variable wins, unless the environment is the only one of the two that has changed.
if(NOT "$ENV{TILEWRIGHT_ARCHS}" STREQUAL "" AND DEFINED _TILEWRIGHT_LAST_OPTION
   AND NOT "$ENV{TILEWRIGHT_ARCHS}" STREQUAL "${_TILEWRIGHT_LAST_ENVIRONMENT}"
   AND "${TILEWRIGHT_ARCHS}" STREQUAL "${_TILEWRIGHT_LAST_OPTION}")
    set_property(CACHE TILEWRIGHT_ARCHS PROPERTY VALUE "")
endif()
set(_TILEWRIGHT_LAST_OPTION "${TILEWRIGHT_ARCHS}" CACHE INTERNAL "")
set(_TILEWRIGHT_LAST_ENVIRONMENT "$ENV{TILEWRIGHT_ARCHS}" CACHE INTERNAL "")

# tilewright's kernels for a GPU from Hopper on need a suffix. A bare capability gets one, unless
# the list has its suffixed form too. The suffix f runs on the same GPUs as the bare capability.
function(_tilewright_add_suffixes out text toolkit)
    _tilewright_parse_targets(targets "${text}")
    set(completed "")
    foreach(target IN LISTS targets)
        set(name ${target})
        if(target MATCHES "^sm_(9[0-9]|[0-9][0-9][0-9])$"
           AND NOT ${target}a IN_LIST targets AND NOT ${target}f IN_LIST targets)
            if(CMAKE_MATCH_1 LESS 100 OR toolkit VERSION_LESS 12.9)
                string(APPEND name a)
            else()
                string(APPEND name f)
            endif()
            message(STATUS "tilewright: builds ${name} for ${target}, as its kernels need the suffix")
        endif()
        if(target IN_LIST targets_PTX)
            string(APPEND name +ptx)
        endif()
        list(APPEND completed ${name})
    endforeach()
    set(${out} "${completed}" PARENT_SCOPE)
endfunction()

set(tilewright_nvcc "${CMAKE_CUDA_COMPILER}")
if(NOT tilewright_nvcc)
    set(tilewright_nvcc "$ENV{CUDACXX}")
endif()
if(NOT tilewright_nvcc)
    unset(tilewright_nvcc)
    find_program(tilewright_nvcc nvcc NO_CACHE
        PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()

_tilewright_request(tilewright_request)
set(tilewright_source "${tilewright_request_SOURCE}")
if(tilewright_source STREQUAL "")
    set(tilewright_source "this machine's GPUs")
endif()
if(tilewright_request STREQUAL "")
    set(tilewright_request none)
elseif(NOT tilewright_nvcc AND NOT tilewright_source STREQUAL "TILEWRIGHT_ARCHS")
    message(WARNING "Found no nvcc to build for '${tilewright_request}', from ${tilewright_source}. "
        "Put CUDA 12.8 or newer on PATH to use the GPU.")
    set(tilewright_request none)
endif()

if(tilewright_request STREQUAL "none")
    set(TILEWRIGHT_CUDA OFF)
    set(TILEWRIGHT_TARGETS "")
    message(STATUS "tilewright: CPU only. TILEWRIGHT_ARCHS=90a, for example, adds GPU code")
    return()
endif()

set(TILEWRIGHT_CUDA ON)
if(NOT tilewright_nvcc)
    message(FATAL_ERROR "Building for '${tilewright_request}' needs nvcc. Put CUDA 12.8 or newer on "
        "PATH, or set TILEWRIGHT_ARCHS=none to build for the CPU only.")
endif()
if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
    set(CMAKE_CUDA_COMPILER "${tilewright_nvcc}" CACHE FILEPATH "CUDA compiler" FORCE)
endif()

# Older CMake refuses the suffix f while it tests the compiler, but takes it afterwards.
# CMake would also cache CUDAARCHS, which would then outrank a later value of it.
set(CMAKE_CUDA_ARCHITECTURES 80)
set(tilewright_cudaarchs "$ENV{CUDAARCHS}")
unset(ENV{CUDAARCHS})
enable_language(CUDA)
set(ENV{CUDAARCHS} "${tilewright_cudaarchs}")
find_package(CUDAToolkit REQUIRED)
message(STATUS "tilewright: the targets '${tilewright_request}' come from ${tilewright_source}")
_tilewright_translate(tilewright_request "${tilewright_request}" "${tilewright_request_SOURCE}"
    ${CMAKE_CUDA_COMPILER_VERSION})
_tilewright_add_suffixes(tilewright_request "${tilewright_request}" ${CMAKE_CUDA_COMPILER_VERSION})
_tilewright_parse_targets(TILEWRIGHT_TARGETS "${tilewright_request}")
_tilewright_architectures(CMAKE_CUDA_ARCHITECTURES "${tilewright_request}"
    ${CMAKE_CUDA_COMPILER_VERSION})
message(STATUS "tilewright: GPU code for ${TILEWRIGHT_TARGETS}")
