# cmake --install, and CPack's archive and .deb.

option(GRAPHWELD_BUNDLE "Install the conda environment's libraries with the program, so that it needs only glibc" ON)

if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW) # Paths of libraries are normalized.
endif()

install(TARGETS graphweld RUNTIME_DEPENDENCY_SET libraries DESTINATION bin)
install(DIRECTORY schemas samples DESTINATION share/graphweld)
install(DIRECTORY docs DESTINATION share/doc/graphweld)
install(FILES README.md DESTINATION share/doc/graphweld OPTIONAL)

install(CODE "execute_process(COMMAND \"$<TARGET_FILE:graphweld>\" completion bash
  OUTPUT_FILE \"${PROJECT_BINARY_DIR}/graphweld.bash\" COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${PROJECT_BINARY_DIR}/graphweld.bash DESTINATION share/bash-completion/completions RENAME graphweld)

if(GRAPHWELD_BUNDLE)
  cmake_path(GET XXHASH_INCLUDE_DIR PARENT_PATH environment)
  set_target_properties(graphweld PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/graphweld")
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib/graphweld DIRECTORIES ${environment}/lib
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")
  install(CODE "set(environment \"${environment}\")")
  install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/FinishBundle.cmake)
endif()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME graphweld-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Optimizer, verifier and executor for ONNX graphs")
set(CPACK_PACKAGE_DESCRIPTION "Makes a model's graph smaller, checks that it computes the same, and times it.")
set(CPACK_PACKAGE_CONTACT "graphweld")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28)") # The sysroot in environment.yml.
include(CPack)
