# Builds a Ferrule plugin: include this file, then call the two functions below.
include_guard(GLOBAL)

if(NOT TARGET ferrule::extension_api)
  cmake_path(SET _ferrule_include NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../include")
  add_library(ferrule::extension_api INTERFACE IMPORTED GLOBAL)
  target_include_directories(ferrule::extension_api INTERFACE "${_ferrule_include}")
  # Warnings and dependency scans should see these headers, which "system" ones would escape.
  set_target_properties(ferrule::extension_api PROPERTIES SYSTEM OFF)
  unset(_ferrule_include)
endif()

# ferrule_add_plugin(<target> SOURCES <file>... [PACKAGE <folder>])
#
# Adds the library <target>.so (.dll on Windows), which exports ferrule_plugin_init alone and may
# leave no symbol undefined. A <file> may be a pattern, such as funcs/*.c, and the next build then
# notices new files. The current source folder is on the include path.
#
# PACKAGE names the Python package that holds the plugin's hook, which is installed with the library
# inside it. The loader then looks beside the library for any other that it links, in the build
# folder too.
function(ferrule_add_plugin target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PACKAGE" "SOURCES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "Usage: ferrule_add_plugin(<target> SOURCES <file>... [PACKAGE <folder>])")
  endif()

  add_library(${target} MODULE)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(GET source FILENAME name)
    if(name MATCHES "\\*")
      _ferrule_glob(source "${source}")
    endif()
    target_sources(${target} PRIVATE ${source})
  endforeach()
  target_link_libraries(${target} PRIVATE ferrule::extension_api)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  set_target_properties(${target} PROPERTIES
    PREFIX ""
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)

  # Hidden visibility alone still lets the C++ standard library's templates out.
  # The options avoid LINKER:, which would split the path at a comma.
  set(exports "${CMAKE_CURRENT_BINARY_DIR}/${target}.exports")
  if(APPLE)
    file(CONFIGURE OUTPUT "${exports}" CONTENT "_ferrule_plugin_init\n")
    target_link_options(${target} PRIVATE
      "SHELL:-Xlinker -exported_symbols_list -Xlinker \"${exports}\"")
  elseif(UNIX)
    file(CONFIGURE OUTPUT "${exports}" CONTENT "{ global: ferrule_plugin_init; local: *; };\n")
    target_link_options(${target} PRIVATE
      "SHELL:-Xlinker \"--version-script=${exports}\"" "LINKER:-z,defs")
  endif()

  if(arg_PACKAGE)
    cmake_path(GET arg_PACKAGE FILENAME package)
    install(DIRECTORY "${arg_PACKAGE}/" DESTINATION "${package}" PATTERN "__pycache__" EXCLUDE)
    install(TARGETS ${target} LIBRARY DESTINATION "${package}")
    if(APPLE)
      set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "@loader_path")
    else()
      set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
    endif()
    # To leave room for that path, CMake would pad the build's own with empty entries, each of which
    # makes the loader search the working folder.
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  endif()
endfunction()

# ferrule_register_kernels(<target> <folder> [ONLY <name>...])
#
# Compiles each <name>_kernel source in <folder> into <target>, and generates fr_register_kernels,
# which calls the FR_REGISTER_KERNELS(<name>, ...) block of each. The next build notices new files.
#
# ONLY restricts the build to the named files and those that they reuse. A file reuses another by
# including that one's header, <ferrule/kernels/<name>_kernel.h>, directly or through the plugin's
# own headers.
function(ferrule_register_kernels target folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "ONLY")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: ferrule_register_kernels(<target> <folder> [ONLY <name>...])")
  endif()
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)

  set(names "")
  _ferrule_glob(sources "${folder}/*_kernel.*")
  list(FILTER sources INCLUDE REGEX "_kernel\\.(c|cc|cpp|cxx|cu|m|mm)$")
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME file)
    if(NOT file MATCHES "^([A-Za-z0-9_]+)_kernel\\.[a-z]+$")
      message(FATAL_ERROR "${source}: a kernel file's name may hold only letters, digits and _")
    endif()
    set(name "${CMAKE_MATCH_1}")
    if(name IN_LIST names)
      message(FATAL_ERROR "${source} and ${source_of_${name}} are both named ${name}")
    endif()
    list(APPEND names "${name}")
    set(source_of_${name} "${source}")
  endforeach()
  if(NOT names)
    message(FATAL_ERROR "${folder} holds no *_kernel source")
  endif()

  set(chosen ${names})
  if(arg_ONLY)
    list(TRANSFORM arg_ONLY REPLACE "_kernel(\\.[a-z]+)?$" "" OUTPUT_VARIABLE pending)
    set(chosen "")
    while(NOT pending STREQUAL "")
      list(POP_FRONT pending name)
      if(NOT name IN_LIST names)
        list(JOIN names ", " known)
        message(FATAL_ERROR "${folder} has no ${name}_kernel source. It has: ${known}")
      endif()
      if(NOT name IN_LIST chosen)
        list(APPEND chosen "${name}")
        _ferrule_included_kernels("${source_of_${name}}" included)
        foreach(other IN LISTS included)
          if(other IN_LIST names)
            list(APPEND pending "${other}")
          endif()
        endforeach()
      endif()
    endwhile()
    list(SORT chosen)
  endif()

  set(declarations "")
  set(calls "")
  foreach(name IN LISTS chosen)
    target_sources(${target} PRIVATE "${source_of_${name}}")
    string(APPEND declarations "FR_REGISTER_KERNELS(${name}, registry);\n")
    string(APPEND calls "  fr_register_${name}_kernels(registry);\n")
  endforeach()

  set(table "${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels.c")
  if(NOT CMAKE_C_COMPILER_LOADED)
    string(APPEND table "pp")
  endif()
  file(CONFIGURE OUTPUT "${table}" @ONLY CONTENT [[
/* Generated by ferrule_register_kernels(). */
#include <ferrule/extension.h>

@declarations@
void fr_register_kernels(FrRegistry* registry) {
@calls@}
]])
  target_sources(${target} PRIVATE "${table}")
endfunction()

# Sets <result> to the files that match a path whose last part is a pattern. file(GLOB) alone would
# read the folders as patterns too, and find nothing under one named "work [old]".
function(_ferrule_glob result path)
  cmake_path(ABSOLUTE_PATH path NORMALIZE)
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME pattern)
  string(REGEX REPLACE "[][*?]" "[\\0]" folder "${folder}")
  file(GLOB files CONFIGURE_DEPENDS "${folder}/${pattern}")
  set(${result} "${files}" PARENT_SCOPE)
endfunction()

# Sets <result> to the names of the *_kernel.h headers that <source> includes, directly or through
# headers beside it or under the current source folder. Editing any of them repeats the search.
function(_ferrule_included_kernels source result)
  set(directive "^[ \t]*#[ \t]*include[ \t]*[<\"]([^>\"]+)[>\"]")
  set(found "")
  set(seen "")
  set(pending "${source}")
  while(NOT pending STREQUAL "")
    list(POP_FRONT pending file)
    if(file IN_LIST seen)
      continue()
    endif()
    list(APPEND seen "${file}")
    cmake_path(GET file PARENT_PATH beside)
    file(STRINGS "${file}" lines REGEX "${directive}" ENCODING UTF-8)
    foreach(line IN LISTS lines)
      if(NOT line MATCHES "${directive}")
        continue()
      endif()
      set(header "${CMAKE_MATCH_1}")
      if(header MATCHES "([A-Za-z0-9_]+)_kernel\\.h$")
        list(APPEND found "${CMAKE_MATCH_1}")
      endif()
      foreach(root IN ITEMS "${beside}" "${CMAKE_CURRENT_SOURCE_DIR}")
        cmake_path(SET path NORMALIZE "${root}/${header}")
        if(EXISTS "${path}" AND NOT IS_DIRECTORY "${path}")
          list(APPEND pending "${path}")
        endif()
      endforeach()
    endforeach()
  endwhile()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${seen})
  set(${result} ${found} PARENT_SCOPE)
endfunction()
