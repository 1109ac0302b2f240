# The PTX simulator: a shared library that stands in for the CUDA runtime.
find_package(Threads REQUIRED)
include(GNUInstallDirs)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(tilewright_sim SHARED ${sources})
add_library(tilewright::sim ALIAS tilewright_sim)
set_target_properties(tilewright_sim PROPERTIES
    EXPORT_NAME sim CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(tilewright_sim PRIVATE .)
target_compile_features(tilewright_sim PRIVATE cxx_std_20)
target_link_libraries(tilewright_sim PRIVATE Threads::Threads)
tilewright_warnings(tilewright_sim)

# Results must not depend on the host compiler's fusing, and an unoptimized interpreter is useless.
target_compile_options(tilewright_sim PRIVATE -O2 -ffp-contract=off -fno-trapping-math)
set_source_files_properties(numeric/tensor_core.cpp check/clock.cpp machine/warp.cpp
    PROPERTIES COMPILE_OPTIONS -O3)
target_compile_options(tilewright_sim INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress -lineinfo>)

if(SKBUILD)
    install(TARGETS tilewright_sim LIBRARY DESTINATION tilewright)
else()
    install(TARGETS tilewright_sim EXPORT tilewright LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
    if(TILEWRIGHT_PYTHON)
        set_target_properties(tilewright_sim PROPERTIES
            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tilewright)
    endif()
endif()
