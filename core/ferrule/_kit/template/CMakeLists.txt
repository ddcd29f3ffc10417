cmake_minimum_required(VERSION 3.26)
project(ferrule_acme LANGUAGES C)

set(CMAKE_C_STANDARD 99)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT MSVC)
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
endif()

include(extension_api/cmake/FerrulePlugin.cmake)

ferrule_add_plugin(ferrule_acme SOURCES plugin.c funcs/*.c PACKAGE ferrule_acme)
ferrule_register_kernels(ferrule_acme kernels)

# To ship a library of yours in the wheel, install it with DESTINATION ferrule_acme.
# Link your SDK here.
target_link_libraries(ferrule_acme PRIVATE $<$<BOOL:${UNIX}>:m>)

# Every build first checks the public headers, by the rules in pyproject.toml.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
add_custom_target(check_headers
  COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=." "${Python_EXECUTABLE}" -B -m check_headers --root ..
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/tools"
  COMMENT "Checking the public headers"
  VERBATIM)
add_dependencies(ferrule_acme check_headers)
