# The PTX simulator, as two shared libraries: one stands in for the CUDA runtime, and the other
# has a C interface and can share a process with the real runtime.
find_package(Threads REQUIRED)
include(GNUInstallDirs)

file(GLOB core CONFIGURE_DEPENDS */*.cpp)
list(FILTER core EXCLUDE REGEX "/(runtime|embed)/[^/]*$")
file(GLOB runtime CONFIGURE_DEPENDS runtime/*.cpp)
file(GLOB embed CONFIGURE_DEPENDS embed/*.cpp)
add_library(tilewright_sim_core OBJECT ${core})
add_library(tilewright_sim SHARED ${runtime} $<TARGET_OBJECTS:tilewright_sim_core>)
add_library(tilewright_sim_embed SHARED ${embed} $<TARGET_OBJECTS:tilewright_sim_core>)

foreach(target tilewright_sim_core tilewright_sim tilewright_sim_embed)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    target_include_directories(${target} PRIVATE .)
    target_compile_features(${target} PRIVATE cxx_std_20)
    tilewright_warnings(${target})
    # Results must not depend on the host compiler's fusing, and an unoptimized interpreter is useless.
    target_compile_options(${target} PRIVATE -O2 -ffp-contract=off -fno-trapping-math)
endforeach()
set_source_files_properties(numeric/tensor_core.cpp check/clock.cpp machine/warp.cpp
    PROPERTIES COMPILE_OPTIONS -O3)

target_link_libraries(tilewright_sim PRIVATE Threads::Threads)
target_compile_options(tilewright_sim INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress -lineinfo>)
# Hidden visibility alone still exports the standard library's templates.
target_link_options(tilewright_sim_embed PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/embed/exports.map")
target_include_directories(tilewright_sim_embed INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/embed> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

foreach(name sim sim_embed)
    add_library(tilewright::${name} ALIAS tilewright_${name})
    set_target_properties(tilewright_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
set(libraries tilewright_sim tilewright_sim_embed)
if(SKBUILD)
    install(TARGETS ${libraries} LIBRARY DESTINATION tilewright)
else()
    install(TARGETS ${libraries} EXPORT tilewright LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
    install(FILES embed/tilewright_sim.h TYPE INCLUDE)
    if(TILEWRIGHT_PYTHON)
        set_target_properties(${libraries} PROPERTIES
            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tilewright)
    endif()
endif()
