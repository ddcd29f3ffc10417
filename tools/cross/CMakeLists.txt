# What tools/cross_build.py builds for another platform: all that needs no Python to link.
cmake_minimum_required(VERSION 3.26)
project(ferrule_cross LANGUAGES C CXX)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
set(CMAKE_DISABLE_FIND_PACKAGE_OpenMP ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
include("${root}/settings.cmake")
if(APPLE)  # zig lacks -bundle.
  set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS -shared)
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
endif()

add_subdirectory("${root}/core" core)
add_subdirectory("${root}/plugins/cpu" cpu)
add_subdirectory("${root}/plugins/npu" npu)

# It exports everything, since a linker reports no undefined symbol in code that it discards.
add_library(runtime MODULE)
target_link_libraries(runtime PRIVATE ferrule_runtime)
set_target_properties(ferrule_runtime PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_options(runtime PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:-z,defs>")

# Without optimization, most of the time to compile a file would go to reading these.
set(common algorithm atomic cmath complex filesystem functional mutex ranges sstream string vector)
list(TRANSFORM common REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
target_precompile_headers(ferrule_runtime PRIVATE ${common})
target_precompile_headers(ferrule_cpu PRIVATE ${common})

# Each public header, alone, as C99.
file(GLOB_RECURSE headers RELATIVE "${root}/extension_api/include" "${root}/extension_api/include/*.h")
add_library(headers OBJECT)
target_link_libraries(headers PRIVATE ferrule::extension_api)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT "headers/${header}.c" CONTENT "#include <${header}>\n")
  target_sources(headers PRIVATE "${PROJECT_BINARY_DIR}/headers/${header}.c")
endforeach()

# It must fail to link, or else the libraries above prove nothing by linking.
file(CONFIGURE OUTPUT unlinkable.cpp CONTENT [[
#include <ferrule/extension.h>
FrCode missing_symbol();
FrCode ferrule_plugin_init(const FrRuntime*, const FrPlugin**, FrError*) { return missing_symbol(); }
]])
ferrule_add_plugin(unlinkable SOURCES "${PROJECT_BINARY_DIR}/unlinkable.cpp")
set_target_properties(unlinkable PROPERTIES EXCLUDE_FROM_ALL ON)
