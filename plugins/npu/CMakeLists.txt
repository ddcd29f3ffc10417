set(FERRULE_NPU_KERNELS "" CACHE STRING "Build only these kernel files, and those that they reuse")

ferrule_add_plugin(ferrule_npu SOURCES npu_plugin.c funcs/*.c PACKAGE ferrule_npu_simulator)
ferrule_register_kernels(ferrule_npu kernels ONLY ${FERRULE_NPU_KERNELS})

find_package(Threads REQUIRED)
target_link_libraries(ferrule_npu PRIVATE Threads::Threads $<$<BOOL:${UNIX}>:m>)
