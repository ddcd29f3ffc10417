# The test plugins, built from extension_api/ as a vendor would build them.
cmake_minimum_required(VERSION 3.26)
project(test_plugins LANGUAGES C)
set(CMAKE_C_STANDARD 99)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

set(root "${PROJECT_SOURCE_DIR}/../../..")
include("${root}/extension_api/cmake/FerrulePlugin.cmake")
find_package(Threads REQUIRED)

ferrule_add_plugin(picky SOURCES picky.c)

set(npu "${root}/plugins/npu")
file(GLOB npu_funcs "${npu}/funcs/*.c")
ferrule_add_plugin(troubled SOURCES troubled_npu.c "${npu}/npu_plugin.c" ${npu_funcs})
ferrule_register_kernels(troubled "${npu}/kernels")
set_source_files_properties("${npu}/npu_plugin.c" PROPERTIES
  COMPILE_DEFINITIONS ferrule_plugin_init=npu_plugin_init)
target_include_directories(troubled PRIVATE "${npu}")
target_link_libraries(troubled PRIVATE Threads::Threads m)

foreach(name sharing unified)
  ferrule_add_plugin(${name} SOURCES sharing.c "${npu}/funcs/stream.c" "${npu}/funcs/threads.c")
  target_include_directories(${name} PRIVATE "${npu}")
  target_link_libraries(${name} PRIVATE Threads::Threads)
endforeach()
target_compile_definitions(unified PRIVATE UNIFIED)

file(GLOB faulty_sources faulty/*.c)
ferrule_add_plugin(faulty SOURCES ${faulty_sources} "${npu}/funcs/stream.c" "${npu}/funcs/threads.c")
target_include_directories(faulty PRIVATE "${npu}")
target_compile_options(faulty PRIVATE -O1)
target_link_libraries(faulty PRIVATE Threads::Threads m)
