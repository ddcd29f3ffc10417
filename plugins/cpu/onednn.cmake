# Defines the option FERRULE_WITH_ONEDNN, and where it is on, bundles oneDNN with ferrule_cpu.

set(obstacle "")
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(obstacle "it needs Linux on x86-64, not ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}")
elseif(NOT FERRULE_WITH_OPENMP OR NOT "gomp" IN_LIST OpenMP_CXX_LIB_NAMES)
  set(obstacle "it needs a build with GNU OpenMP, whose threads it shares")
else()
  # The wheel installs into the prefix above site-packages. In an isolated build that is not
  # sys.prefix, so ask the package where its files went.
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c [[
from importlib.metadata import files
config = next(file for file in files("onednn-devel-cpu-gomp") if file.name == "dnnl-config.cmake")
print(config.locate().resolve().parent)
]]
      OUTPUT_VARIABLE wheel_config OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_package(dnnl 3 CONFIG QUIET HINTS ${wheel_config})
  if(NOT dnnl_FOUND)
    set(obstacle "oneDNN 3 was not found (pip install onednn-devel-cpu-gomp==2023.2.0)")
  elseif(NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
    set(obstacle "the oneDNN in ${dnnl_DIR} threads with ${DNNL_CPU_RUNTIME}, not OpenMP")
  endif()
endif()

string(COMPARE EQUAL "${obstacle}" "" valid)
option(FERRULE_WITH_ONEDNN "Use oneDNN for float32 matrix products" ${valid})
if(NOT FERRULE_WITH_ONEDNN)
  message(STATUS "CPU plugin: OpenBLAS, without oneDNN")
  return()
endif()
if(NOT valid)
  message(FATAL_ERROR
    "FERRULE_WITH_ONEDNN is ON, but ${obstacle}. Pass -DFERRULE_WITH_ONEDNN=OFF to use OpenBLAS.")
endif()
message(STATUS "CPU plugin: oneDNN ${dnnl_VERSION}")

target_sources(ferrule_cpu PRIVATE funcs/blas/onednn.cpp)
target_compile_definitions(ferrule_cpu PRIVATE FERRULE_WITH_ONEDNN)
# It is opened on first use, so only its headers are needed here.
target_include_directories(ferrule_cpu SYSTEM PRIVATE
  "$<TARGET_PROPERTY:DNNL::dnnl,INTERFACE_INCLUDE_DIRECTORIES>")

get_target_property(library DNNL::dnnl LOCATION)
file(REAL_PATH "${library}" library)
install(FILES "${library}" DESTINATION ferrule_cpu RENAME libdnnl.so.3)
file(CREATE_LINK "${library}" "${CMAKE_CURRENT_BINARY_DIR}/libdnnl.so.3" SYMBOLIC)
