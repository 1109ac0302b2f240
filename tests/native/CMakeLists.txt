# The simulator's tests of the sm_100 and sm_120 kernels, and of `matmul` beyond Hopper. They link
# as those of tests/sim do.
if(NOT TARGET sim_shipped)
    return()
endif()

# Once in the quick tests, and with other seeds in the slow ones.
function(tilewright_native_test gpu name)
    tilewright_sim_test_on(${gpu} ${name}_${gpu} ${ARGN})
    foreach(seed 1 2 3)
        tilewright_sim_test(${name}_${gpu}_seed_${seed} ${ARGN})
        set_tests_properties(sim_${name}_${gpu}_seed_${seed} PROPERTIES LABELS slow
            ENVIRONMENT "TILEWRIGHT_SIM_GPU=${gpu};TILEWRIGHT_SIM_SEED=${seed}")
    endforeach()
endfunction()

set(beyond_hopper ${TILEWRIGHT_TARGETS})
list(FILTER beyond_hopper EXCLUDE REGEX "^sm_(90a?|[2-7][0-9])$")
if(beyond_hopper)
    tilewright_sim_library_program(sim_matmul_elsewhere matmul_coverage.cpp
        LIBRARIES matmul_tests sim_support)
endif()
foreach(gpu IN LISTS beyond_hopper)
    tilewright_native_test(${gpu} matmul sim_matmul_elsewhere --gtest_filter=*/gpu)
endforeach()

set(blackwells ${TILEWRIGHT_TARGETS})
list(FILTER blackwells INCLUDE REGEX "^sm_1[0-2][0-9][af]$")
if(blackwells)
    tilewright_sim_library_program(sim_native linear.cpp LIBRARIES sim_support)
endif()
foreach(gpu IN LISTS blackwells)
    tilewright_native_test(${gpu} native sim_native)
    if(gpu MATCHES "^sm_1[01]")
        tilewright_native_test(${gpu} tcgen05 sim_shipped_kernels --tcgen05)
        tilewright_native_test(${gpu} decoded sim_native --decoded)
    endif()
endforeach()

# A family's code serves its later members too.
foreach(pair "sm_100f;sm_103" "sm_120f;sm_121")
    list(POP_FRONT pair built gpu)
    if(built IN_LIST blackwells)
        tilewright_sim_test_on(${gpu} native_${built}_on_${gpu} sim_native)
        set_tests_properties(sim_native_${built}_on_${gpu} PROPERTIES LABELS slow)
    endif()
endforeach()

# So it does for one that this release does not know.
if(sm_100f IN_LIST blackwells)
    tilewright_sim_test_on(sm_107 moe_sm_100f_on_sm_107 sim_moe --gtest_filter=*/gpu)
endif()

# Without that instruction, the simulator must report that finding.
function(tilewright_native_mutant gpu name instruction finding)
    if(gpu IN_LIST blackwells)
        tilewright_sim_test_on(${gpu} ${gpu}_without_${name} sim_native --without ${instruction})
        set_tests_properties(sim_${gpu}_without_${name} PROPERTIES
            PASS_REGULAR_EXPRESSION "${finding} in kernel [^\n]*sm1[02]0")
    endif()
endfunction()
foreach(gpu sm_100f sm_120f)
    tilewright_native_mutant(${gpu} stage_waits mbarrier.try_wait "asynchronous hazard")
    tilewright_native_mutant(${gpu} proxy_fence fence.proxy.async "missing proxy fence")
endforeach()
tilewright_native_mutant(sm_100f load_wait tcgen05.wait::ld "tensor-memory misuse")
tilewright_native_mutant(sm_100f cluster_wait barrier.cluster.wait "shared-memory race")
tilewright_native_mutant(sm_100f fence_before tcgen05.fence::before "missing tcgen05.fence")
tilewright_native_mutant(sm_100f fence_after tcgen05.fence::after "missing tcgen05.fence")
tilewright_native_mutant(sm_100f grid_wait griddepcontrol.wait "missing griddepcontrol.wait")

if(sm_100f IN_LIST blackwells)
    foreach(mutant "store_wait;tcgen05.wait::st;tensor-memory misuse" "proxy_fence;fence.proxy.async;missing proxy fence")
        list(POP_FRONT mutant name instruction finding)
        tilewright_sim_test_on(sm_100f tcgen05_without_${name}
            sim_shipped_kernels --tcgen05 --without ${instruction})
        set_tests_properties(sim_tcgen05_without_${name} PROPERTIES
            PASS_REGULAR_EXPRESSION "${finding} in kernel [^\n]*sm100_dequant")
    endforeach()
endif()
