cmake_minimum_required(VERSION 3.26)
project(ferrule_cuda LANGUAGES CXX)

option(FERRULE_WITH_CUDNN "Run convolutions on cuDNN. Without it they are decomposed." ON)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "ferrule-cuda is for Linux only")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)

# An sdist has its own copy of the public API.
if(EXISTS "${PROJECT_SOURCE_DIR}/extension_api")
  include(extension_api/cmake/FerrulePlugin.cmake)
else()
  include(../../extension_api/cmake/FerrulePlugin.cmake)
endif()
include(headers.cmake)

# NVRTC gets the files of device/ as strings.
file(GLOB device_headers CONFIGURE_DEPENDS device/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_headers})
set(rows "")
foreach(header IN LISTS device_headers)
  cmake_path(GET header FILENAME name)
  file(READ "${header}" text)
  string(APPEND rows "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()
file(CONFIGURE OUTPUT device_headers.cpp @ONLY CONTENT [[
#include "funcs/nvrtc.h"
std::span<const ferrule::cuda::Header> ferrule::cuda::device_headers() {
  static constexpr Header kHeaders[] = {@rows@};
  return kHeaders;
}
]])

file(GLOB funcs CONFIGURE_DEPENDS funcs/*.cpp)
if(FERRULE_WITH_CUDNN)
  add_compile_definitions(FERRULE_WITH_CUDNN)
else()
  list(FILTER funcs EXCLUDE REGEX "/cudnn\\.cpp$")
endif()

ferrule_add_plugin(ferrule_cuda PACKAGE ferrule_cuda
  SOURCES cuda_plugin.cpp ${funcs} "${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp")
ferrule_register_kernels(ferrule_cuda kernels)
target_link_libraries(ferrule_cuda PRIVATE nvidia_headers ${CMAKE_DL_LIBS})

# Most of the build's time goes to headers, so a wheel uses a unity build. The code for each library
# is compiled separately, since each has its own check() and State.
file(GLOB kernels kernels/*.cpp)
set(apart ${funcs})
list(FILTER apart INCLUDE REGEX "/(cu[a-z]+|nvrtc|capture)\\.cpp$")
list(REMOVE_ITEM funcs ${apart})
set_source_files_properties(cuda_plugin.cpp ${funcs} PROPERTIES UNITY_GROUP funcs)
set_source_files_properties(${kernels} PROPERTIES UNITY_GROUP kernels)
set_target_properties(ferrule_cuda PROPERTIES UNITY_BUILD_MODE GROUP)
