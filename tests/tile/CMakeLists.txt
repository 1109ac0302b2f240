add_executable(tile_tests descriptors.cpp views.cpp)
target_link_libraries(tile_tests PRIVATE tilewright::tile GTest::gtest_main)
tilewright_warnings(tile_tests)
add_test(NAME tile_tests COMMAND tile_tests)

set(from_ampere ${TILEWRIGHT_TARGETS})
list(FILTER from_ampere EXCLUDE REGEX "^sm_[1-7][0-9]$")
if(NOT from_ampere)
    return()
endif()

function(tilewright_device_test target source)
    add_executable(${target} ${ARGN} ${source})
    target_link_libraries(${target} PRIVATE tilewright::tile)
    tilewright_set_targets(${target} ${from_ampere})
    tilewright_warnings(${target})
endfunction()

foreach(name copy_on_device fragments_on_device mma_on_device tiles_on_device)
    tilewright_device_test(tile_${name} ${name}.cu)
    add_test(NAME tile_${name} COMMAND tile_${name})
    set_tests_properties(tile_${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# Every wgmma shape with every type. It takes minutes to compile, so it is built only by name.
tilewright_device_test(tile_every_wgmma mma_on_device.cu EXCLUDE_FROM_ALL)
target_compile_definitions(tile_every_wgmma PRIVATE EVERY_WGMMA)
