file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(graphweld_commands OBJECT ${sources})
target_link_libraries(graphweld_commands PUBLIC graphweld_jobs PRIVATE CLI11::CLI11)
target_include_directories(graphweld_commands INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
graphweld_reuse(graphweld_commands standard_headers)

add_executable(graphweld main.cc)
set_target_properties(graphweld PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# libgraphweld.so: all of the program, behind the C functions that the Python package calls.
file(GLOB sources CONFIGURE_DEPENDS binding/*.cc)
add_library(graphweld_binding MODULE ${sources})
graphweld_reuse(graphweld_binding standard_headers)
graphweld_group(graphweld_binding)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map)
set_target_properties(graphweld_binding PROPERTIES
  OUTPUT_NAME graphweld LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${exports})
target_link_options(graphweld_binding PRIVATE LINKER:--version-script=${exports})

foreach(target graphweld graphweld_binding)
  target_link_libraries(${target} PRIVATE graphweld_commands)
  # Protobuf's package names all of Abseil. Loading the unused part, and searching it for each symbol before the C++
  # runtime, would take longer than a small job.
  target_link_options(${target} PRIVATE LINKER:--as-needed)
endforeach()
