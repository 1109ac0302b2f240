if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/tile/CMakeLists.txt)
    add_subdirectory(tile)
endif()
