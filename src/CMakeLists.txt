if(TILEWRIGHT_PYTHON OR TILEWRIGHT_TESTS OR TILEWRIGHT_EXAMPLES)
    add_subdirectory(explain)
endif()
find_package(Threads REQUIRED)

# The core names no CUDA runtime, so that tests can link the same kernels to the simulator.
add_library(tilewright_gemm_core STATIC
    call.cpp checks.cpp explain.cpp jobs.cpp linear.cpp owning.cpp pack.cpp quantize.cpp survey.cpp
    cpu/linear.cpp cpu/threads.cpp sm90/cost.cpp sm90/plan.cpp sm90/tables.cpp)
set_target_properties(tilewright_gemm_core PROPERTIES EXPORT_NAME gemm_core)
target_link_libraries(tilewright_gemm_core PUBLIC tilewright::tile PRIVATE Threads::Threads)

add_library(tilewright_gemm INTERFACE)
add_library(tilewright::gemm ALIAS tilewright_gemm)
set_target_properties(tilewright_gemm PROPERTIES EXPORT_NAME gemm)
target_link_libraries(tilewright_gemm INTERFACE tilewright_gemm_core)

function(tilewright_configure_part target)
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    tilewright_warnings(${target})
    if(NOT target STREQUAL tilewright_gemm_core)
        target_link_libraries(${target} PRIVATE tilewright::tile)
        target_sources(tilewright_gemm_core PRIVATE $<TARGET_OBJECTS:${target}>)
    endif()
endfunction()
tilewright_configure_part(tilewright_gemm_core)

function(tilewright_add_cpu_kernel name)
    add_library(tilewright_cpu_${name} OBJECT cpu/kernel.cpp)
    target_compile_definitions(tilewright_cpu_${name} PRIVATE TILEWRIGHT_CPU_KERNEL=kernel_${name})
    target_compile_options(tilewright_cpu_${name} PRIVATE -O3 -ffp-contract=fast ${ARGN})
    tilewright_configure_part(tilewright_cpu_${name})
endfunction()
tilewright_add_cpu_kernel(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    tilewright_add_cpu_kernel(avx2 -mavx2 -mfma)
    tilewright_add_cpu_kernel(avx512 -mavx512f -mfma)
endif()

if(NOT sm_90a IN_LIST TILEWRIGHT_TARGETS)
    target_sources(tilewright_gemm_core PRIVATE sm90/absent.cpp)
endif()
if(NOT TILEWRIGHT_CUDA)
    target_sources(tilewright_gemm_core PRIVATE gpu/absent.cpp)
    add_subdirectory(matmul)
    return()
endif()
target_link_libraries(tilewright_gemm INTERFACE CUDA::cudart_static)

function(tilewright_add_gpu_part target architectures)
    add_library(${target} OBJECT ${ARGN})
    tilewright_configure_part(${target})
    if(TILEWRIGHT_TESTS)
        # Tests also want readable PTX for the simulator, and no silent loss of speed.
        list(TRANSFORM architectures REPLACE "-real$" "")
        target_compile_options(${target} PRIVATE -lineinfo --no-compress
            -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
        set_target_properties(${target} PROPERTIES
            CUDA_COMPILER_LAUNCHER ${PROJECT_SOURCE_DIR}/cmake/refuse-slow-kernels)
    endif()
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
endfunction()

tilewright_add_gpu_part(tilewright_gpu "${CMAKE_CUDA_ARCHITECTURES}"
    gpu/quantize.cu gpu/runtime.cu)
list(JOIN TILEWRIGHT_TARGETS " " built)
target_compile_definitions(tilewright_gpu PRIVATE TILEWRIGHT_BUILT_TARGETS="${built}")

add_subdirectory(matmul)

if(sm_90a IN_LIST TILEWRIGHT_TARGETS)
    set(table ${PROJECT_SOURCE_DIR}/include/tilewright/kernels/sm90/tiles.hpp)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table})
    file(STRINGS ${table} pairings REGEX "^    {Format::")
    list(LENGTH pairings count)
    math(EXPR last "${count} - 1")
    foreach(pairing RANGE ${last})
        configure_file(sm90/kernels.cu.in sm90_pairing_${pairing}.cu @ONLY)
        list(APPEND sm90_sources ${CMAKE_CURRENT_BINARY_DIR}/sm90_pairing_${pairing}.cu)
    endforeach()
    tilewright_add_gpu_part(tilewright_sm90 90a-real sm90/launch.cu ${sm90_sources})
endif()
