if(TILEWRIGHT_PYTHON OR TILEWRIGHT_TESTS OR TILEWRIGHT_EXAMPLES)
    add_subdirectory(explain)
endif()
find_package(Threads REQUIRED)

# The core names no CUDA runtime, so that tests can link the same kernels to the simulator.
add_library(tilewright_gemm_core STATIC
    call.cpp checks.cpp explain.cpp jobs.cpp linear.cpp owning.cpp pack.cpp quantize.cpp survey.cpp
    tuning.cpp cpu/linear.cpp cpu/threads.cpp moe/cpu.cpp moe/moe.cpp native/linear.cpp
    native/operands.cpp native/plan.cpp slab/problem.cpp slab/tables.cpp sm80/cost.cpp sm80/plan.cpp
    sm90/cost.cpp sm90/plan.cpp sm100/tilings.cpp sm120/tilings.cpp)
set_target_properties(tilewright_gemm_core PROPERTIES EXPORT_NAME gemm_core)
target_link_libraries(tilewright_gemm_core PUBLIC tilewright::tile PRIVATE Threads::Threads)

add_library(tilewright_gemm INTERFACE)
add_library(tilewright::gemm ALIAS tilewright_gemm)
set_target_properties(tilewright_gemm PROPERTIES EXPORT_NAME gemm)
target_link_libraries(tilewright_gemm INTERFACE tilewright_gemm_core)

function(tilewright_configure_part target)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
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

function(tilewright_add_gpu_part target architectures)
    add_library(${target} OBJECT ${ARGN})
    tilewright_configure_part(${target})
    if(TILEWRIGHT_TESTS)
        # Tests also want readable PTX for the simulator, and no silent loss of speed.
        list(TRANSFORM architectures REPLACE "-real$" "")
        target_compile_options(${target} PRIVATE -lineinfo --no-compress
            -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
        set_property(TARGET ${target} PROPERTY CUDA_COMPILER_LAUNCHER
            ${PROJECT_SOURCE_DIR}/cmake/refuse-slow-kernels ${CMAKE_CUDA_COMPILER_LAUNCHER})
    endif()
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
endfunction()

# Sources for a family's kernels: several, to compile side by side, but few, as each parses the headers.
function(tilewright_split_kernels out family count)
    set(sources "")
    math(EXPR last "${count} - 1")
    foreach(part RANGE ${last})
        set(source ${CMAKE_CURRENT_BINARY_DIR}/${family}_part_${part}.cu)
        configure_file(${PROJECT_SOURCE_DIR}/src/slab/kernels.cu.in ${source} @ONLY)
        list(APPEND sources ${source})
    endforeach()
    set(${out} ${sources} PARENT_SCOPE)
endfunction()

# A folder's kernels, for the targets that match. Without any, its absent.cpp stands in.
function(tilewright_add_kernels folder pattern)
    set(architectures ${CMAKE_CUDA_ARCHITECTURES})
    list(FILTER architectures INCLUDE REGEX ${pattern})
    if(TILEWRIGHT_CUDA AND architectures)
        tilewright_add_gpu_part(tilewright_${folder} "${architectures}" ${ARGN})
    else()
        target_sources(tilewright_gemm_core PRIVATE ${folder}/absent.cpp)
    endif()
endfunction()
tilewright_add_kernels(gpu . gpu/launch.cu gpu/quantize.cu gpu/runtime.cu slab/feed.cu)
tilewright_add_kernels(moe . moe/launch.cu)
tilewright_add_kernels(native "^1[0-2][0-9][af]" native/launch.cu native/quantize.cu)
tilewright_add_kernels(sm100 "^1[01][0-9][af]" sm100/launch.cu)
tilewright_add_kernels(sm120 "^12[0-9][af]" sm120/launch.cu)
add_subdirectory(matmul)
add_subdirectory(sm80)

if(TILEWRIGHT_CUDA)
    target_link_libraries(tilewright_gemm INTERFACE CUDA::cudart_static)
    list(JOIN TILEWRIGHT_TARGETS " " built)
    target_compile_definitions(tilewright_gpu PRIVATE TILEWRIGHT_BUILT_TARGETS="${built}")
endif()

if(sm_90a IN_LIST TILEWRIGHT_TARGETS)
    set(parts 7)
    tilewright_split_kernels(part_sources sm90 ${parts})
    tilewright_add_gpu_part(tilewright_sm90 90a-real sm90/launch.cu ${part_sources})
    target_compile_definitions(tilewright_sm90 PRIVATE TILEWRIGHT_SM90_PARTS=${parts})
else()
    target_sources(tilewright_gemm_core PRIVATE sm90/absent.cpp)
endif()
