include(CMakeDependentOption)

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
    engine/planar.cpp
    engine/pool.cpp
    engine/schedule.cpp
    engine/view.cpp
    engine/winograd.cpp
    funcs/attention.cpp
    funcs/elementwise.cpp
    funcs/epilogue.cpp
    funcs/float_product.cpp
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
    funcs/planar_convolution.cpp
    funcs/platform.cpp
    funcs/pool.cpp
    funcs/reduction.cpp
    funcs/simd.cpp
    funcs/strided_copy.cpp
    funcs/tiling.cpp
    funcs/window.cpp
  PACKAGE ferrule_cpu)
ferrule_register_kernels(ferrule_cpu kernels ONLY ${FERRULE_CPU_KERNELS})

find_package(Threads REQUIRED)
target_link_libraries(ferrule_cpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(ferrule_cpu PRIVATE cxx_std_20)

if(NOT MSVC)
  # Nobody reads errno or the floating-point flags, and keeping them right blocks vectorisation.
  target_compile_options(ferrule_cpu PRIVATE
    -fno-math-errno -fno-trapping-math -ffp-contract=fast
    $<$<NOT:$<CONFIG:Debug>>:-O3>
    $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
endif()

# On macOS and Windows, a second OpenMP library in a process (PyTorch brings one) can abort it.
if(LINUX)
  find_package(OpenMP COMPONENTS CXX)
endif()
cmake_dependent_option(FERRULE_WITH_OPENMP "Use OpenMP's threads, not our own" ON OpenMP_CXX_FOUND OFF)
if(FERRULE_WITH_OPENMP)
  target_sources(ferrule_cpu PRIVATE funcs/team_openmp.cpp)
  target_link_libraries(ferrule_cpu PRIVATE OpenMP::OpenMP_CXX)
else()
  target_sources(ferrule_cpu PRIVATE funcs/team_threads.cpp)
endif()

# Never built. It puts the source that this build may leave out where clang-tidy and editors find it.
add_library(plain_threads OBJECT EXCLUDE_FROM_ALL funcs/team_threads.cpp)
target_include_directories(plain_threads PRIVATE .)

include(onednn.cmake)
