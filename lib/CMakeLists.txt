# One target a folder. A folder includes only the folders listed before it.

graphweld_library(support Threads::Threads nlohmann_json::nlohmann_json)
target_include_directories(graphweld_support SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR} PRIVATE ${UV_INCLUDE_DIR})
target_link_libraries(graphweld_support PUBLIC ${XXHASH_LIBRARY} PRIVATE ${UV_LIBRARY})

graphweld_library(symbolic graphweld_support)

graphweld_library(kernels graphweld_support hwy::hwy)
set_target_properties(graphweld_kernels PROPERTIES UNITY_BUILD OFF) # Highway includes each source once a target.
if(GRAPHWELD_ONE_TARGET)
  target_compile_definitions(graphweld_kernels PRIVATE GRAPHWELD_ONE_TARGET)
endif()

graphweld_library(graph graphweld_symbolic)

graphweld_library(proto graphweld_graph ONNX::onnx protobuf::libprotobuf)

graphweld_library(ops graphweld_proto)
graphweld_list_schemas(${CMAKE_CURRENT_BINARY_DIR}/onnx_schema_list.inc)
target_include_directories(graphweld_ops PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

graphweld_library(formats graphweld_ops)

graphweld_library(rewrite graphweld_ops)

graphweld_library(passes graphweld_rewrite)
graphweld_embed(graphweld_passes embedded_rules passes/rules/*.rules)
graphweld_embed(graphweld_passes embedded_presets passes/presets/*.json)
set_source_files_properties(passes/rules/rule_sets.cc passes/presets/presets.cc
  PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

graphweld_library(executor graphweld_passes graphweld_kernels)

graphweld_library(verify graphweld_executor)

graphweld_library(precision graphweld_verify graphweld_formats)

graphweld_library(report graphweld_precision)
set_source_files_properties(report/version.cc PROPERTIES COMPILE_DEFINITIONS GRAPHWELD_VERSION="${PROJECT_VERSION}")

graphweld_library(jobs graphweld_report graphweld_formats ${CMAKE_DL_LIBS})
