# Everything here has the label `sim`. The tests that need no nvcc are in the Python files.
if(NOT TILEWRIGHT_CUDA OR CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.0)
    return()
endif()

function(tilewright_sim_test name)
    add_test(NAME sim_${name} COMMAND ${ARGN})
    set_tests_properties(sim_${name} PROPERTIES LABELS sim)
endfunction()

# A CUDA program, with PTX for the given targets, that runs in the simulator.
function(tilewright_sim_program name source)
    list(TRANSFORM ARGN APPEND -virtual)
    add_executable(sim_${name} ${source})
    set_target_properties(sim_${name} PROPERTIES CUDA_ARCHITECTURES "${ARGN}" CUDA_RUNTIME_LIBRARY None)
    target_link_libraries(sim_${name} PRIVATE tilewright::sim)
    target_compile_features(sim_${name} PRIVATE cxx_std_20)
    target_compile_options(sim_${name} PRIVATE -std=c++20 -UNDEBUG)
    tilewright_warnings(sim_${name})
endfunction()

tilewright_sim_program(planted_threads programs/planted_threads.cu 80)
tilewright_sim_program(planted_hopper programs/planted_hopper.cu 90a)
tilewright_sim_program(planted_blackwell programs/planted_blackwell.cu 100a)
tilewright_sim_program(planted_grid programs/planted_grid.cu 90)
add_executable(sim_planted_test planted_test.cpp)
add_dependencies(sim_planted_test sim_planted_threads sim_planted_hopper sim_planted_blackwell
    sim_planted_grid)
target_compile_features(sim_planted_test PRIVATE cxx_std_20)
target_compile_definitions(sim_planted_test PRIVATE
    SOURCE_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/programs" PROGRAM_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(sim_planted_test PRIVATE GTest::gtest_main)
tilewright_warnings(sim_planted_test)
tilewright_sim_test(planted_faults sim_planted_test)

tilewright_sim_program(narrow_floats programs/narrow_floats.cu 120a)
tilewright_sim_test(narrow_floats sim_narrow_floats)
tilewright_sim_program(scale programs/scale.cu 80)
tilewright_sim_test(scale sim_scale)

# The GPU as a user might write it, its capability and shared bytes, and the image that it loads.
tilewright_sim_program(runtime programs/runtime.cu 80 100a)
target_include_directories(sim_runtime PRIVATE ${PROJECT_SOURCE_DIR}/sim)
foreach(case "7.5;75;65536;0" "SM_86;86;101376;800" "sm100a;100;232448;1000" "10.3;103;232448;800"
        "sm_107;107;232448;800" "sm_120f;120;101376;800")
    list(POP_FRONT case gpu)
    tilewright_sim_test(runtime_${gpu} sim_runtime ${case})
    set_tests_properties(sim_runtime_${gpu} PROPERTIES ENVIRONMENT TILEWRIGHT_SIM_GPU=${gpu})
endforeach()
set_tests_properties(sim_runtime_sm100a PROPERTIES
    PASS_REGULAR_EXPRESSION "printed 13296.0 -1099511627776 x%\n0 failures\n$")

foreach(example 3_one_warp:80 4_shared_tiles:80 5_pipeline:90a 7_block_pairs:100f 8_block_scales:120f
        9_attention:90a 10_grouped_gemm:90a)
    string(REPLACE ":" ";" example ${example})
    list(POP_FRONT example step)
    tilewright_sim_program(example_${step} ${PROJECT_SOURCE_DIR}/examples/tile/${step}.cu ${example})
    target_link_libraries(sim_example_${step} PRIVATE tilewright::tile)
    tilewright_sim_test(example_${step} sim_example_${step})
endforeach()

tilewright_sim_program(refusals programs/refusals.cu 90a)
target_link_libraries(sim_refusals PRIVATE tilewright::tile)
tilewright_sim_test(right_descriptors sim_refusals right)
foreach(mistake major step base)
    tilewright_sim_test(refuses_${mistake} sim_refusals ${mistake})
    set_tests_properties(sim_refuses_${mistake} PROPERTIES
        PASS_REGULAR_EXPRESSION "descriptor.hpp.*check.hpp")
endforeach()

tilewright_sim_program(small_maps programs/small_maps.cu 100a)
target_link_libraries(sim_small_maps PRIVATE tilewright::tile)
tilewright_sim_test(small_maps sim_small_maps)

# The library's own object files run in the simulator, behind shipped/intercept.cpp.
add_library(sim_support STATIC shipped/cases.cpp shipped/intercept.cpp)
target_include_directories(sim_support PUBLIC . ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(sim_support PUBLIC tilewright_gemm_core)
tilewright_warnings(sim_support)
foreach(function __cudaRegisterFatBinary __cudaRegisterFunction cudaLaunchKernelExC
        cudaDeviceGetAttribute)
    target_link_options(sim_support INTERFACE LINKER:--wrap=${function} LINKER:-u,__wrap_${function})
endforeach()

function(tilewright_sim_library_program name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
    add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
    target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} tilewright_gemm_core tilewright::sim)
    set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY None)
    tilewright_warnings(${name})
endfunction()

# These are linked once to the simulator and once to NVIDIA's runtime.
add_library(sim_shipped OBJECT shipped/extremes.cpp shipped/linear.cpp shipped/main.cpp)
target_include_directories(sim_shipped PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sim_shipped PUBLIC sim_support)
target_include_directories(sim_shipped PRIVATE ${PROJECT_SOURCE_DIR}/src)
tilewright_warnings(sim_shipped)
tilewright_sim_library_program(sim_shipped_kernels LIBRARIES sim_shipped)
add_executable(sim_shipped_kernels_on_gpu)
target_link_libraries(sim_shipped_kernels_on_gpu PRIVATE sim_shipped tilewright::gemm)

tilewright_sim_library_program(sim_contexts contexts.cpp LIBRARIES GTest::gtest_main)
target_include_directories(sim_contexts PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
foreach(function cudaGetDeviceCount cudaDeviceGetAttribute cudaSetDevice cudaMalloc cudaFree
        cudaGetErrorString cudaGetDriverEntryPointByVersion)
    target_link_options(sim_contexts PRIVATE LINKER:--wrap=${function})
endforeach()
list(GET TILEWRIGHT_TARGETS 0 first_target)
tilewright_sim_test(contexts sim_contexts)
set_tests_properties(sim_contexts PROPERTIES ENVIRONMENT TILEWRIGHT_SIM_GPU=${first_target})

# `linear_with` compiles kernels in the user's file, here for every target that the library has.
list(TRANSFORM TILEWRIGHT_TARGETS REPLACE "^sm_" "" OUTPUT_VARIABLE own_targets)
tilewright_sim_program(own_epilogue programs/own_epilogue.cu ${own_targets})
target_link_libraries(sim_own_epilogue PRIVATE sim_support tilewright::sim)

tilewright_sim_library_program(sim_moe  LIBRARIES moe_tests GTest::gtest_main)

function(tilewright_sim_test_on gpu name)
    tilewright_sim_test(${name} ${ARGN})
    set_tests_properties(sim_${name} PROPERTIES ENVIRONMENT TILEWRIGHT_SIM_GPU=${gpu})
endfunction()

# The mma.sync kernels have four kinds of PTX. The quick tests run every kernel of each kind once,
# and the options on every target. The slow ones run everything everywhere, with other seeds.
set(kernels_on_sm_80 16-bit)
set(kernels_on_sm_89 fp8)
set(kernels_on_sm_90a fp8)
set(kernels_on_sm_120f 16-bit fp8)
foreach(gpu IN LISTS TILEWRIGHT_TARGETS)
    if(gpu MATCHES "^sm_(90|[2-7][0-9])$")
        continue()
    endif()
    tilewright_sim_test_on(${gpu} moe_${gpu} sim_moe --gtest_filter=*/gpu)
    tilewright_sim_test_on(${gpu} own_epilogue_${gpu} sim_own_epilogue)
    if(NOT TARGET tilewright_sm80)
        continue()
    endif()
    set(run sim_shipped_kernels --mma-sync options)
    tilewright_sim_test_on(${gpu} mma_sync_${gpu} ${run} ${kernels_on_${gpu}})
    if(NOT gpu MATCHES "^sm_8[0-8]$")
        list(APPEND run fp8)
    endif()
    foreach(seed 1 2)
        tilewright_sim_test(mma_sync_${gpu}_seed_${seed} ${run} 16-bit)
        set_tests_properties(sim_mma_sync_${gpu}_seed_${seed} PROPERTIES LABELS slow
            ENVIRONMENT "TILEWRIGHT_SIM_GPU=${gpu};TILEWRIGHT_SIM_SEED=${seed}")
    endforeach()
endforeach()

if(sm_80 IN_LIST TILEWRIGHT_TARGETS)
    foreach(mutant "copy_waits;cp.async.wait_group;asynchronous hazard" "barriers;bar.sync;(hazard|race)")
        list(POP_FRONT mutant name instruction finding)
        tilewright_sim_test_on(sm_80 ampere_without_${name}
            sim_shipped_kernels --mma-sync --without ${instruction})
        set_tests_properties(sim_ampere_without_${name} PROPERTIES
            PASS_REGULAR_EXPRESSION "${finding} in kernel [^\n]*sm80::Kernel")
    endforeach()
endif()

if(NOT sm_90a IN_LIST TILEWRIGHT_TARGETS)
    return()
endif()

if(TARGET tilewright_sm80)
    add_test(NAME mma_sync_on_gpu COMMAND sim_shipped_kernels_on_gpu --mma-sync options 16-bit fp8)
    set_tests_properties(mma_sync_on_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()
tilewright_sim_test(shipped_kernels sim_shipped_kernels)
tilewright_sim_test(speed sim_shipped_kernels --timed)
tilewright_sim_test(matches_gpu ${CMAKE_COMMAND} -DGPU=$<TARGET_FILE:sim_shipped_kernels_on_gpu>
    -DSIM=$<TARGET_FILE:sim_shipped_kernels> -P ${CMAKE_CURRENT_SOURCE_DIR}/shipped/same_output.cmake)
set_tests_properties(sim_matches_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")
set_tests_properties(sim_shipped_kernels sim_speed sim_matches_gpu
    PROPERTIES ENVIRONMENT TILEWRIGHT_SIM_GPU=sm_90a)

tilewright_sim_library_program(sim_matmul matmul_coverage.cpp LIBRARIES matmul_tests sim_support)
tilewright_sim_test(matmul sim_matmul --gtest_filter=*/gpu)
set_tests_properties(sim_matmul PROPERTIES ENVIRONMENT TILEWRIGHT_SIM_GPU=sm_90a)

function(tilewright_sim_mutant name kernel instruction finding)
    tilewright_sim_test(hopper_without_${name} sim_shipped_kernels --without ${instruction})
    set_tests_properties(sim_hopper_without_${name} PROPERTIES ENVIRONMENT TILEWRIGHT_SIM_GPU=sm_90a
        PASS_REGULAR_EXPRESSION "${finding} in kernel [^\n]*${kernel}::Kernel")
endfunction()
tilewright_sim_mutant(stage_waits sm90 mbarrier.try_wait "asynchronous hazard")
tilewright_sim_mutant(wgmma_wait sm90 "wgmma.wait_group.sync.aligned 1" "asynchronous hazard")
tilewright_sim_mutant(last_wgmma_wait sm90 "wgmma.wait_group.sync.aligned 0" "asynchronous hazard")
tilewright_sim_mutant(store_wait sm90_gemm cp.async.bulk.wait_group "asynchronous hazard")
tilewright_sim_mutant(proxy_fence sm90 fence.proxy.async "missing proxy fence")
tilewright_sim_mutant(cluster_wait sm90 barrier.cluster.wait "shared-memory race")
