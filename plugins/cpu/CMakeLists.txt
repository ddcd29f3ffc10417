include(CMakeDependentOption)

set(FERRULE_CPU_KERNELS "" CACHE STRING
  "Build only these kernel files of the CPU plugin, and those that they reuse. Empty means all.")

ferrule_add_plugin(ferrule_cpu
  SOURCES
    cpu_plugin.cpp
    engine/arena.cpp
    engine/builder.cpp
    engine/convolution.cpp
    engine/elementwise_fusion.cpp
    engine/engine.cpp
    engine/fused_loop.cpp
    engine/matmul.cpp
    engine/pooling.cpp
    engine/schedule.cpp
    engine/view.cpp
    engine/winograd.cpp
    funcs/base/headroom.cpp
    funcs/base/library_call.cpp
    funcs/base/memory.cpp
    funcs/base/parallel.cpp
    funcs/base/platform.cpp
    funcs/base/simd.cpp
    funcs/blas/batched_matrix.cpp
    funcs/blas/gemm.cpp
    funcs/blas/lapack.cpp
    funcs/blas/lapack_library.cpp
    funcs/blas/openblas.cpp
    funcs/blas/packed_gemm.cpp
    funcs/blas/streamed_gemm.cpp
    funcs/blas/thin_gemm.cpp
    funcs/loops/elementwise.cpp
    funcs/loops/loop_nest.cpp
    funcs/loops/prod_reduction.cpp
    funcs/loops/reduction.cpp
    funcs/loops/strided_copy.cpp
    funcs/loops/tiling.cpp
    funcs/loops/widen.cpp
    funcs/nn/attention.cpp
    funcs/nn/epilogue.cpp
    funcs/nn/nchw_convolution.cpp
    funcs/nn/nhwc_convolution.cpp
    funcs/nn/pooling.cpp
    funcs/nn/window.cpp
    funcs/quantized/block_gemm.cpp
    funcs/quantized/integer_gemm.cpp
    funcs/quantized/isa_avx2.cpp
    funcs/quantized/isa_avx2_vnni.cpp
    funcs/quantized/isa_avx512.cpp
    funcs/quantized/isa_avx512_vnni.cpp
    funcs/quantized/isa_neon_dot.cpp
    funcs/quantized/isa_portable.cpp
    funcs/quantized/microkernels.cpp
    funcs/quantized/shifted_planes.cpp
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
  target_sources(ferrule_cpu PRIVATE funcs/base/thread_pool_openmp.cpp)
  # One file has OpenMP's pragmas. The others compile alike with and without it, so ccache shares them.
  separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
  set_source_files_properties(funcs/base/thread_pool_openmp.cpp PROPERTIES
    COMPILE_OPTIONS "${openmp_flags}")
  target_link_libraries(ferrule_cpu PRIVATE ${OpenMP_CXX_LIBRARIES})
else()
  target_sources(ferrule_cpu PRIVATE funcs/base/thread_pool_native.cpp)
endif()

# Never built. It puts the source that this build may leave out where clang-tidy and editors find it.
add_library(plain_threads OBJECT EXCLUDE_FROM_ALL funcs/base/thread_pool_native.cpp)
target_include_directories(plain_threads PRIVATE .)

include(onednn.cmake)
