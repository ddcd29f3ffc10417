# Nothing outside this folder is used, so the build is what it was when ABI 1.0 was released.
cmake_minimum_required(VERSION 3.26)
project(ferrule_frozen LANGUAGES C)
set(CMAKE_C_STANDARD 99)
find_package(Threads REQUIRED)

add_library(ferrule_frozen MODULE plugin.c queue.c kernels.c engine.c)
set_target_properties(ferrule_frozen PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
target_include_directories(ferrule_frozen SYSTEM PRIVATE include)
target_link_libraries(ferrule_frozen PRIVATE Threads::Threads)
install(TARGETS ferrule_frozen LIBRARY DESTINATION ferrule_frozen)
