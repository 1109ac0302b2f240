# What the commands layout, atoms, mma and targets say and draw.
add_library(tilewright_explain STATIC atoms.cpp expression.cpp grid.cpp layouts.cpp mma.cpp targets.cpp)
target_include_directories(tilewright_explain PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilewright_explain PUBLIC tilewright::tile)
# Nothing here is hot, and inlining the algebra everywhere would double the build time.
target_compile_options(tilewright_explain PRIVATE $<$<CONFIG:Release>:-O1>)
tilewright_warnings(tilewright_explain)
