# The stand-in is one library. Tests give it the name of each library that it is to stand in for.
cmake_minimum_required(VERSION 3.26)
project(cuda_stand_in LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "The stand-in needs GCC, whose sanitizers check the kernels' accesses")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(FERRULE_WITH_CUDNN ON)
include(../../../plugins/cuda/headers.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_stand_in SHARED ${sources})
target_link_libraries(cuda_stand_in PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
# A fortified longjmp refuses to switch stacks. Kernels find libm through this library.
target_compile_options(cuda_stand_in PRIVATE
  -O1 -Wall -Wextra -Wshadow -U_FORTIFY_SOURCE -fcf-protection=none -fno-semantic-interposition)
target_link_options(cuda_stand_in PRIVATE LINKER:--no-as-needed LINKER:-Bsymbolic LINKER:-z,defs)
target_compile_definitions(cuda_stand_in PRIVATE
  STAND_IN_COMPILER="${CMAKE_CXX_COMPILER}"
  STAND_IN_SOURCES="${PROJECT_SOURCE_DIR}"
  STAND_IN_LIBRARY="$<TARGET_FILE:cuda_stand_in>")
