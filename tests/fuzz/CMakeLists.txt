# A libFuzzer program for each parser. Without TILEWRIGHT_FUZZ only clang-tidy reads them.
set(TILEWRIGHT_FUZZ_SECONDS 60 CACHE STRING "How long each fuzzer runs as a test")

function(tilewright_fuzzer name)
    add_executable(fuzz_${name} ${name}.cpp)
    target_compile_features(fuzz_${name} PRIVATE cxx_std_20)
    target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    tilewright_warnings(fuzz_${name})
    if(TILEWRIGHT_FUZZ)
        add_test(NAME fuzz_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run
            $<TARGET_FILE:fuzz_${name}> ${name} -max_total_time=${TILEWRIGHT_FUZZ_SECONDS})
    else()
        set_target_properties(fuzz_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
endfunction()

tilewright_fuzzer(atom tilewright_explain)
tilewright_fuzzer(layout tilewright_explain)
tilewright_fuzzer(target tilewright_explain)
tilewright_fuzzer(tuning tilewright::gemm)
tilewright_fuzzer(ptx tilewright_sim_core)
target_include_directories(fuzz_ptx PRIVATE ${PROJECT_SOURCE_DIR}/sim)
