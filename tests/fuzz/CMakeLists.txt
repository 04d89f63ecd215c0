file(GLOB sources CONFIGURE_DEPENDS graphs/*.cc)
add_executable(random_graphs ${sources})
target_include_directories(random_graphs PRIVATE ..)
target_link_libraries(random_graphs PRIVATE graphweld_verify graphweld_formats)
target_compile_options(random_graphs PRIVATE -O0) # Its time goes into the libraries.
set_target_properties(random_graphs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
graphweld_reuse(random_graphs test_headers)
graphweld_group(random_graphs)
add_dependencies(unit_tests random_graphs)
add_test(NAME random_graphs COMMAND random_graphs check 0 1500)
add_test(NAME damaged_graphs COMMAND random_graphs damage 0 1000)
add_test(NAME regressions COMMAND random_graphs replay ${CMAKE_CURRENT_SOURCE_DIR}/regressions)
set_tests_properties(random_graphs damaged_graphs regressions PROPERTIES LABELS unit)

# scripts/fuzz-parsers builds this with Clang.
add_executable(fuzz_parsers EXCLUDE_FROM_ALL parsers/fuzz_parsers.cc parsers/mutator.cc graphs/damage.cc)
target_include_directories(fuzz_parsers PRIVATE ..)
target_link_libraries(fuzz_parsers PRIVATE graphweld_passes graphweld_formats)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
