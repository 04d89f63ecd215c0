find_package(doctest CONFIG REQUIRED)

add_library(test_main OBJECT harness/main.cc)
target_link_libraries(test_main PUBLIC doctest::doctest)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# Under Clang, doctest would name tests by their line, and those of grouped sources would collide.
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_COUNTER=__COUNTER__)
target_compile_options(test_main PUBLIC -O0) # The time goes into compiling tests, not into running them.

add_library(rewrite_check STATIC harness/rewrite_check.cc harness/sketch.cc)
target_link_libraries(rewrite_check PUBLIC test_main graphweld_passes graphweld_formats)

graphweld_precompile(test_headers)
target_compile_options(test_headers PRIVATE -O0)
graphweld_reuse(rewrite_check test_headers)

add_custom_target(unit_tests)

# graphweld_test(FOLDER DEPENDENCY...): the sources below tests/FOLDER as the program FOLDER_test.
# Tests run in the project's root.
function(graphweld_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE test_main graphweld_${folder} ${ARGN})
  graphweld_reuse(${folder}_test test_headers)
  graphweld_group(${folder}_test)
  add_dependencies(unit_tests ${folder}_test)
  add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${folder} PROPERTIES LABELS unit)
endfunction()

graphweld_test(support)
graphweld_test(symbolic)
graphweld_test(kernels)
graphweld_test(graph)
graphweld_test(proto)
graphweld_test(ops graphweld_formats)
graphweld_test(formats)
graphweld_test(rewrite rewrite_check)
graphweld_test(passes rewrite_check)
graphweld_test(executor rewrite_check)
graphweld_test(verify rewrite_check)
graphweld_test(report rewrite_check)

add_executable(gemm_benchmark benchmarks/gemm_benchmark.cc)
target_link_libraries(gemm_benchmark PRIVATE graphweld_kernels)
add_executable(session_benchmark benchmarks/session_benchmark.cc)
target_link_libraries(session_benchmark PRIVATE graphweld_executor graphweld_formats)
add_subdirectory(fuzz)

# ONNX's node tests come with its Python package.
execute_process(COMMAND python -c "import onnx; print(onnx.__path__[0], end='')" OUTPUT_VARIABLE onnx_package ERROR_QUIET)
if(onnx_package)
  add_executable(conformance_test conformance/node_tests.cc)
  target_link_libraries(conformance_test PRIVATE test_main graphweld_verify graphweld_formats)
  target_compile_definitions(conformance_test PRIVATE ONNX_NODE_TESTS="${onnx_package}/backend/test/data/node")
  add_dependencies(unit_tests conformance_test)
  add_test(NAME conformance COMMAND conformance_test)
  set_tests_properties(conformance PROPERTIES LABELS unit)
endif()
