# Compiler settings, and the functions that turn a folder into a target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF) # clang-tidy cannot read the scanner's flags.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The libraries also go into a shared object. Hidden symbols keep calls between them direct.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC) # Programs could not use the libraries' precompiled headers otherwise.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "" FORCE)

# No contraction: folded constants must be the same bytes on every CPU. Kernels ask for FMA explicitly.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
if(GRAPHWELD_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

# graphweld_precompile(NAME HEADER...): the standard library and these headers, for targets to reuse. Parsing
# them would take half of the build's time.
function(graphweld_precompile name)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  target_precompile_headers(${name} PRIVATE
    <algorithm> <array> <bit> <charconv> <chrono> <cmath> <cstring> <filesystem> <functional> <limits> <map>
    <memory> <numeric> <optional> <random> <set> <span> <string> <unordered_map> <unordered_set> <variant>
    <vector> ${ARGN})
endfunction()
graphweld_precompile(standard_headers)

function(graphweld_reuse target headers)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${headers})
  endif()
endfunction()

# graphweld_group(TARGET): with GRAPHWELD_GROUP_SOURCES, the sources of one directory are compiled as one unit,
# since they instantiate the same templates. Their file-local names must therefore differ.
function(graphweld_group target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${GRAPHWELD_GROUP_SOURCES} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(GET directory FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# graphweld_library(FOLDER DEPENDENCY...): the sources below lib/FOLDER as the library graphweld_FOLDER.
function(graphweld_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/${folder}/*.cc)
  add_library(graphweld_${folder} STATIC ${sources})
  target_include_directories(graphweld_${folder} PUBLIC ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(graphweld_${folder} PUBLIC ${ARGN})
  graphweld_reuse(graphweld_${folder} standard_headers)
  graphweld_group(graphweld_${folder})
endfunction()

# graphweld_embed(TARGET NAME PATTERN): the text of the matching files as NAME.inc, for TARGET to include.
function(graphweld_embed target name pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  add_custom_command(OUTPUT ${name}.inc DEPENDS ${files} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DPATTERN=${CMAKE_CURRENT_SOURCE_DIR}/${pattern} -DOUTPUT=${name}.inc
            -P ${PROJECT_SOURCE_DIR}/scripts/cmake/EmbedFiles.cmake)
  add_custom_target(${name} DEPENDS ${name}.inc)
  add_dependencies(${target} ${name})
endfunction()
