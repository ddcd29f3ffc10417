# Defines the target nvidia_headers: those of NVIDIA's wheels, or else those of a toolkit.
set(FERRULE_CUDA_ROOTS "" CACHE STRING "Folders that each hold some of NVIDIA's headers in include/")
if(NOT FERRULE_CUDA_ROOTS)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
    OUTPUT_VARIABLE packages ERROR_QUIET)
  foreach(package IN LISTS packages)
    list(APPEND FERRULE_CUDA_ROOTS "${package}/cu13" "${package}/cudnn")
  endforeach()
endif()

add_library(nvidia_headers INTERFACE)
set(wanted cuda.h nvrtc.h cublas_v2.h cusolverDn.h crt/host_defines.h nv/target)
if(FERRULE_WITH_CUDNN)
  list(APPEND wanted cudnn.h)
endif()
foreach(header IN LISTS wanted)
  unset(folder)
  find_path(folder "${header}" HINTS ${FERRULE_CUDA_ROOTS} PATH_SUFFIXES include include/cccl NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "${header} is missing. Install the build requirements of "
      "plugins/cuda/pyproject.toml, or set FERRULE_CUDA_ROOTS to a CUDA 13 toolkit.")
  endif()
  target_include_directories(nvidia_headers SYSTEM INTERFACE "${folder}")
endforeach()
