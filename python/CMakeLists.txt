find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
    ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
# STABLE_ABI takes effect where pip has asked for that component: on Python 3.12 and later.
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS ${bindings})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE tilewright::gemm tilewright_explain)
tilewright_warnings(_core)

if(SKBUILD)
    install(TARGETS _core LIBRARY DESTINATION tilewright)
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION tilewright)
else()
    # Links beside the extension make <build>/python an importable copy of the package.
    set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
    set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
    file(MAKE_DIRECTORY ${package})
    file(GLOB entries CONFIGURE_DEPENDS tilewright/*)
    list(FILTER entries EXCLUDE REGEX "__pycache__$")
    foreach(entry ${entries} ${PROJECT_SOURCE_DIR}/include)
        cmake_path(GET entry FILENAME name)
        file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
    endforeach()
endif()
