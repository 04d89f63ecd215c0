# graphweld_list_schemas(OUTPUT): writes GRAPHWELD_SCHEMA(opset, operator) for each schema that the installed
# ONNX has in its default domain.
function(graphweld_list_schemas output)
  get_target_property(folders ONNX::onnx INTERFACE_INCLUDE_DIRECTORIES)
  find_file(ONNX_OPERATOR_SETS onnx/defs/operator_sets.h HINTS ${folders} REQUIRED)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONNX_OPERATOR_SETS})
  file(READ ${ONNX_OPERATOR_SETS} header)
  string(REGEX MATCHALL "\\(Onnx, [0-9]+, [A-Za-z0-9]+\\)" schemas "${header}")
  list(REMOVE_DUPLICATES schemas)
  list(TRANSFORM schemas REPLACE "^\\(Onnx, " "GRAPHWELD_SCHEMA(")
  list(JOIN schemas "\n" lines)
  file(CONFIGURE OUTPUT ${output} CONTENT "${lines}\n")
endfunction()
