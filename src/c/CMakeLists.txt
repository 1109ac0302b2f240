# libtilewright.so holds the kernels and the CUDA runtime, and exports only the C interface.
add_library(tilewright_c SHARED calls.cpp)
add_library(tilewright::c ALIAS tilewright_c)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tilewright_c PROPERTIES OUTPUT_NAME tilewright EXPORT_NAME c
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINK_DEPENDS ${exports})
target_include_directories(tilewright_c PRIVATE ${PROJECT_SOURCE_DIR}/src
    INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tilewright_c PRIVATE tilewright::gemm)
# The CPU's threads outlive a call, so their code must stay loaded.
target_link_options(tilewright_c PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
tilewright_warnings(tilewright_c)
if(SKBUILD)
    set_target_properties(tilewright_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
