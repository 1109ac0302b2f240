find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${bindings})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE tilewright::tile $<TARGET_NAME_IF_EXISTS:tilewright_explain>
    $<TARGET_NAME_IF_EXISTS:tilewright::gemm>)
tilewright_warnings(_core)

if(SKBUILD)
    install(TARGETS _core LIBRARY DESTINATION tilewright)
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION tilewright)
else()
    # Links beside the extension make <build>/python an importable copy of the package.
    set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
    set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
    file(MAKE_DIRECTORY ${package})
    file(GLOB entries CONFIGURE_DEPENDS tilewright/*.py tilewright/py.typed tilewright/_cli)
    foreach(entry ${entries} ${PROJECT_SOURCE_DIR}/include)
        cmake_path(GET entry FILENAME name)
        file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
    endforeach()
endif()
