# Compiler settings, and the functions that turn a folder into a target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF) # clang-tidy cannot read the scanner's flags.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "" FORCE)

# No contraction: folded constants must be the same bytes on every CPU. Kernels ask for FMA explicitly.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
if(GRAPHWELD_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

# graphweld_library(FOLDER DEPENDENCY...): the sources below lib/FOLDER as the library graphweld_FOLDER.
function(graphweld_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/${folder}/*.cc)
  if(NOT sources)
    add_library(graphweld_${folder} INTERFACE)
    target_link_libraries(graphweld_${folder} INTERFACE ${ARGN})
    return()
  endif()
  add_library(graphweld_${folder} STATIC ${sources})
  target_include_directories(graphweld_${folder} PUBLIC ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(graphweld_${folder} PUBLIC ${ARGN})
endfunction()
