# Programs written from the manual. They see only what a user's project does.
add_executable(surface_gemm gemm.cpp)
target_link_libraries(surface_gemm PRIVATE tilewright::gemm)
tilewright_warnings(surface_gemm)
add_test(NAME surface.gemm COMMAND surface_gemm)

add_library(surface_tile OBJECT tile.cpp)
target_link_libraries(surface_tile PRIVATE tilewright::tile)
tilewright_warnings(surface_tile)
