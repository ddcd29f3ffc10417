include(CheckIPOSupported)
if(NOT CMAKE_CROSSCOMPILING)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE LANGUAGES CXX)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

_ferrule_glob(op_sources ops/*.cpp)
add_library(ferrule_runtime OBJECT ${op_sources})
# The runtime's layers, lowest first. Each includes only those before it.
foreach(layer IN ITEMS base plugin device tensor launch dispatch plan symbolic graph)
  _ferrule_glob(layer_sources runtime/${layer}/*.cpp)
  target_sources(ferrule_runtime PRIVATE ${layer_sources})
endforeach()
target_include_directories(ferrule_runtime PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(ferrule_runtime PUBLIC ferrule::extension_api Threads::Threads ${CMAKE_DL_LIBS})

if(NOT Python_FOUND)
  return()
endif()

find_package(nanobind CONFIG REQUIRED)
# DLPack's header comes in this wheel. Importing the package would load its libraries.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
from importlib.metadata import distribution
print(distribution("apache-tvm-ffi").locate_file("tvm_ffi/3rdparty/dlpack/include").as_posix())
]]
  OUTPUT_VARIABLE dlpack_include OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${dlpack_include}/dlpack/dlpack.h")
  message(FATAL_ERROR "dlpack/dlpack.h was not found. Install build-system.requires from pyproject.toml.")
endif()

_ferrule_glob(binding_sources bindings/*.cpp)
nanobind_add_module(_core ${binding_sources}
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend STABLE_ABI_VERSION 3.11 NOMINSIZE NB_SUPPRESS_WARNINGS)
target_include_directories(_core SYSTEM PRIVATE "${dlpack_include}")
target_link_libraries(_core PRIVATE ferrule_runtime)
install(TARGETS _core LIBRARY DESTINATION ferrule)
