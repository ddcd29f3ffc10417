cmake_minimum_required(VERSION 3.26)
project(ferrule LANGUAGES C CXX)

include(settings.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)

add_subdirectory(core)
add_subdirectory(plugins/cpu)
add_subdirectory(plugins/npu)

# The header gate has no outputs, so it runs in every build, and before anything is compiled.
add_custom_target(check_headers ALL
  COMMAND Python::Interpreter tools/check_headers.py --root "${PROJECT_SOURCE_DIR}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Checking the public headers"
  VERBATIM)
foreach(target IN ITEMS ferrule_runtime _core ferrule_cpu ferrule_npu)
  add_dependencies(${target} check_headers)
endforeach()

install(DIRECTORY extension_api/include extension_api/cmake DESTINATION ferrule/extension_api)
install(FILES LICENSE DESTINATION ferrule/extension_api)

# Never built. It puts the sources that `ferrule new` writes where clang-tidy and editors find them.
_ferrule_glob(template_funcs core/ferrule/_kit/template/funcs/*.c)
_ferrule_glob(template_kernels core/ferrule/_kit/template/kernels/*.c)
add_library(template OBJECT EXCLUDE_FROM_ALL
  core/ferrule/_kit/template/plugin.c ${template_funcs} ${template_kernels})
target_include_directories(template PRIVATE core/ferrule/_kit/template)
target_link_libraries(template PRIVATE ferrule::extension_api)
