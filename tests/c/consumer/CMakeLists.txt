# A user's project in C alone, on the installed package. Its program is the one in the manual.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

file(READ ../../../docs/c.md page)
string(REGEX MATCH "```c\n([^`]*)```" block "${page}")
file(WRITE ${PROJECT_BINARY_DIR}/manual.c "${CMAKE_MATCH_1}")

find_package(tilewright REQUIRED)
add_executable(manual ${PROJECT_BINARY_DIR}/manual.c)
target_compile_options(manual PRIVATE -std=c99 -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(manual PRIVATE tilewright::c)
