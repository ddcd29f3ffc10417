include(CheckIPOSupported)
check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE LANGUAGES CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp ops/*.cpp)
add_library(ferrule_runtime OBJECT ${runtime_sources})
target_include_directories(ferrule_runtime PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(ferrule_runtime PUBLIC ferrule::extension_api Threads::Threads ${CMAKE_DL_LIBS})

find_package(nanobind CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core ${binding_sources}
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend STABLE_ABI_VERSION 3.11 NOMINSIZE NB_SUPPRESS_WARNINGS)
target_link_libraries(_core PRIVATE ferrule_runtime)
install(TARGETS _core LIBRARY DESTINATION ferrule)
