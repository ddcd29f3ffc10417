# For find_package(Ferrule CONFIG), with Ferrule_DIR set to what `ferrule --cmake-dir` prints.
include("${CMAKE_CURRENT_LIST_DIR}/FerrulePlugin.cmake")
