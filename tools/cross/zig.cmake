# A toolchain file: compiles for ZIG_TARGET with the program ZIG. Set CMAKE_SYSTEM_NAME to match.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG ZIG_TARGET)
foreach(language IN ITEMS C CXX)
  set(CMAKE_${language}_FLAGS_INIT "-O0 -g0 -fno-sanitize=undefined")
  set(CMAKE_${language}_COMPILER_ID_FLAGS_ALWAYS -c)
endforeach()
set(CMAKE_C_COMPILER "${ZIG}" cc -target ${ZIG_TARGET})
set(CMAKE_CXX_COMPILER "${ZIG}" c++ -target ${ZIG_TARGET})

# CMake's probes only compile, here and with -c above: a first link builds the target's libraries.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

# Apple's tool is not here, and nothing is installed.
set(CMAKE_INSTALL_NAME_TOOL false)
