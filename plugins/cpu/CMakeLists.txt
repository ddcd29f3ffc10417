set(FERRULE_CPU_KERNELS "" CACHE STRING
  "Build only these kernel files of the CPU plugin, and those that they reuse. Empty means all.")

ferrule_add_plugin(ferrule_cpu
  SOURCES
    cpu_plugin.cpp
    engine/arena.cpp
    engine/builder.cpp
    engine/chain.cpp
    engine/chain_pass.cpp
    engine/convolution.cpp
    engine/direct_convolution.cpp
    engine/engine.cpp
    engine/matmul.cpp
    engine/pool.cpp
    engine/schedule.cpp
    engine/view.cpp
    engine/winograd.cpp
    funcs/attention.cpp
    funcs/elementwise.cpp
    funcs/epilogue.cpp
    funcs/gemm.cpp
    funcs/lapack.cpp
    funcs/lapack_library.cpp
    funcs/library_call.cpp
    funcs/loop_nest.cpp
    funcs/matrix_stack.cpp
    funcs/memory.cpp
    funcs/openblas.cpp
    funcs/packed_gemm.cpp
    funcs/parallel.cpp
    funcs/pool.cpp
    funcs/reduction.cpp
    funcs/shared_library.cpp
    funcs/simd.cpp
    funcs/strided_copy.cpp
    funcs/tiling.cpp
    funcs/window.cpp
  PACKAGE ferrule_cpu)
ferrule_register_kernels(ferrule_cpu kernels ONLY ${FERRULE_CPU_KERNELS})

find_package(Threads REQUIRED)
target_link_libraries(ferrule_cpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(ferrule_cpu PRIVATE cxx_std_20)

if(MSVC)
  target_compile_definitions(ferrule_cpu PRIVATE NOMINMAX)
else()
  # Nobody reads errno or the floating-point flags, and keeping them right blocks vectorisation.
  target_compile_options(ferrule_cpu PRIVATE
    -fno-math-errno -fno-trapping-math -ffp-contract=fast
    $<$<NOT:$<CONFIG:Debug>>:-O3>
    $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
endif()

find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(ferrule_cpu PRIVATE OpenMP::OpenMP_CXX)
endif()

include(onednn.cmake)
