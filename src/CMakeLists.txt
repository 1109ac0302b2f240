if(TILEWRIGHT_PYTHON OR TILEWRIGHT_TESTS OR TILEWRIGHT_EXAMPLES)
    add_subdirectory(inspect)
endif()
add_subdirectory(c)
find_package(Threads REQUIRED)

# The core names no CUDA runtime, so that tests can link the same kernels to the simulator.
file(GLOB sources CONFIGURE_DEPENDS api/*.cpp plan/*.cpp families/*.cpp gemm/*.cpp)
add_library(tilewright_gemm_core STATIC ${sources} device/queue.cpp cpu/dense.cpp cpu/linear.cpp
    cpu/plain.cpp cpu/threads.cpp)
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
        target_compile_options(${target} PRIVATE -lineinfo --no-compress -Xptxas=--warn-on-spills)
        # Kernels that add up terms keep the earlier ones in local memory.
        if(NOT target MATCHES "_(sm80|sm80_fp4|sm80_converted|sm89|sm90_terms|sm100_terms)$")
            target_compile_options(${target} PRIVATE -Xptxas=--warn-on-local-memory-usage)
        endif()
        set_property(TARGET ${target} PROPERTY CUDA_COMPILER_LAUNCHER
            ${PROJECT_SOURCE_DIR}/cmake/refuse-slow-kernels ${CMAKE_CUDA_COMPILER_LAUNCHER})
    endif()
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
endfunction()

# Most mma.sync kernels that decode use nothing that needs a suffix, or that is newer than sm_90. So
# there are only two kinds of PTX, with and without PDL, and ptxas makes each chip's code from one.
function(tilewright_portable_flags out first)
    set(chips ${ARGN})
    list(TRANSFORM chips REPLACE "-.*" "")
    # sm_120's FP8 has its full rate only in an instruction that needs the suffix.
    if(first EQUAL 89)
        list(TRANSFORM chips REPLACE "[af]" "" REGEX "^(9|1[01])")
    else()
        list(TRANSFORM chips REPLACE "[af]" "")
    endif()
    list(REMOVE_DUPLICATES chips)
    if(80 IN_LIST chips AND first EQUAL 80)
        list(REMOVE_ITEM chips 86 88 89)  # they run sm_80's code
    endif()
    set(flags "")
    foreach(chip IN LISTS chips)
        set(ptx ${first})
        if(chip MATCHES "[af]")
            set(ptx ${chip})
        elseif(chip GREATER_EQUAL 90)
            set(ptx 90)
        endif()
        if(chip STREQUAL ptx OR chip GREATER_EQUAL first)
            list(APPEND flags -gencode=arch=compute_${ptx},code=sm_${chip})
            if(TILEWRIGHT_TESTS)
                list(APPEND flags -gencode=arch=compute_${ptx},code=compute_${ptx})
            endif()
        endif()
    endforeach()
    set(${out} ${flags} PARENT_SCOPE)
endfunction()

# The instances of a family's kernel WHERE a condition on `tile` holds, if a target matches the
# pattern. They lie in several FILES, to compile side by side, but in few, as each parses the headers.
# With PORTABLE_FROM they are built for every chip from that one on, EXCEPT for some targets.
set(TILEWRIGHT_KERNELS . CACHE STRING "For work on one family: a pattern for the parts to compile")
set(next_part 0)
function(tilewright_add_family name family pattern)
    cmake_parse_arguments(PARSE_ARGV 3 arg "" "HEADER;FILES;WHERE;PORTABLE_FROM;EXCEPT" "")
    math(EXPR after "${next_part} + ${arg_FILES}")
    set(next_part ${after} PARENT_SCOPE)
    set(architectures ${CMAKE_CUDA_ARCHITECTURES})
    set(portable ${architectures})
    if(arg_EXCEPT)
        list(FILTER portable EXCLUDE REGEX ${arg_EXCEPT})
        set(architectures ${portable})
    endif()
    list(FILTER architectures INCLUDE REGEX ${pattern})
    if(architectures AND arg_PORTABLE_FROM)
        tilewright_portable_flags(flags ${arg_PORTABLE_FROM} ${portable})
        set(architectures OFF)
    endif()
    if(NOT TILEWRIGHT_CUDA OR NOT (architectures OR flags) OR NOT name MATCHES "${TILEWRIGHT_KERNELS}")
        return()
    endif()
    math(EXPR last "${after} - 1")
    foreach(part RANGE ${next_part} ${last})
        math(EXPR index "${part} - ${next_part}")
        configure_file(families/kernels.cu.in ${name}_${index}.cu @ONLY)
        list(APPEND files ${CMAKE_CURRENT_BINARY_DIR}/${name}_${index}.cu)
        list(APPEND parts ${part})
    endforeach()
    tilewright_add_gpu_part(tilewright_${name} "${architectures}" ${files})
    target_compile_options(tilewright_${name} PRIVATE ${flags})
    set(parts ${parts} PARENT_SCOPE)
endfunction()

# Hopper has faster kernels than mma.sync, so it gets those only beside another target.
set(beyond_hopper "^(8[0-9]|90$|90-|1[0-9][0-9])")
set(parts "")
tilewright_add_family(sm90_terms sm90 "^90a" HEADER sm90/dequant_gemm.cuh FILES 2
    WHERE "tile.types.spreads_by_terms()")
tilewright_add_family(sm90 sm90 "^90a" HEADER sm90/dequant_gemm.cuh FILES 7
    WHERE "!tile.types.spreads_by_terms()")
tilewright_add_family(sm90_gemm sm90_gemm "^90a" HEADER sm90/gemm.cuh FILES 1 WHERE true)
set(blackwell "^1[0-2][0-9][af]")
set(is_wide "tile.types.operand != DType::e4m3")
tilewright_add_family(sm80 sm80 ${beyond_hopper} HEADER sm80/dequant_gemm.cuh FILES 3
    WHERE "${is_wide} && !can_convert(tile.types.format)" PORTABLE_FROM 80)
tilewright_add_family(sm80_fp4 sm80 ${beyond_hopper} HEADER sm80/dequant_gemm.cuh FILES 1
    WHERE "${is_wide} && can_convert(tile.types.format) && !tile.types.converts"
    PORTABLE_FROM 80 EXCEPT ${blackwell})
tilewright_add_family(sm80_converted sm80 ${blackwell} HEADER sm80/dequant_gemm.cuh FILES 1
    WHERE tile.types.converts)
tilewright_add_family(sm89 sm80 ${beyond_hopper} HEADER sm80/dequant_gemm.cuh FILES 1
    WHERE "tile.types.operand == DType::e4m3" PORTABLE_FROM 89)
tilewright_add_family(sm80_gemm sm80_gemm "^(8[0-9]|1[0-9][0-9])" HEADER sm80/gemm.cuh FILES 1
    WHERE "tile.bits() < 64")
tilewright_add_family(sm80_gemm_f64 sm80_gemm "^([89]|1[0-9])[0-9]" HEADER sm80/gemm.cuh FILES 1
    WHERE "tile.bits() == 64")
set(tcgen05 "^1[01][0-9][af]")
tilewright_add_family(sm100 sm100 ${tcgen05} HEADER sm100/gemm.cuh FILES 1 WHERE true)
tilewright_add_family(sm100_terms sm100_dequant ${tcgen05} HEADER sm100/dequant_gemm.cuh FILES 1
    WHERE "tile.types.spreads_by_terms()")
tilewright_add_family(sm100_dequant sm100_dequant ${tcgen05} HEADER sm100/dequant_gemm.cuh FILES 2
    WHERE "!tile.types.spreads_by_terms()")
tilewright_add_family(sm120 sm120 "^12[0-9][af]" HEADER sm120/gemm.cuh FILES 1 WHERE true)
list(JOIN parts "," parts)
set_property(SOURCE plan/plan.cpp PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_KERNEL_PARTS=${parts})

if(TILEWRIGHT_CUDA)
    tilewright_add_gpu_part(tilewright_gpu "${CMAKE_CUDA_ARCHITECTURES}"
        device/cuda.cu device/jobs.cu device/launch.cu)
    target_link_libraries(tilewright_gemm INTERFACE CUDA::cudart_static)
    list(JOIN TILEWRIGHT_TARGETS " " built)
    set_property(SOURCE device/cuda.cu PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_BUILT_TARGETS="${built}")
else()
    target_sources(tilewright_gemm_core PRIVATE device/no_cuda.cpp)
endif()
