# cmake --install, CPack's archive and .deb, and the content of the wheel.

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

cmake_path(GET XXHASH_INCLUDE_DIR PARENT_PATH environment)
set(glibc "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")

# graphweld_install_licences(LIBRARIES LICENCES [INSTALL_OPTION...]): both are folders below the prefix.
function(graphweld_install_licences libraries licences)
  install(CODE "
    set(environment \"${environment}\")
    set(libraries \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${libraries}\")
    set(licences \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${licences}\")
    include(\"${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Licences.cmake\")" ${ARGN})
endfunction()

if(GRAPHWELD_BUNDLE)
  set_target_properties(graphweld PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/graphweld")
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib/graphweld DIRECTORIES ${environment}/lib
    PRE_EXCLUDE_REGEXES ${glibc})
  # The linker was told to search the environment too, and CMake leaves that path in.
  install(CODE [[file(RPATH_SET FILE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/bin/graphweld"
    NEW_RPATH "$ORIGIN/../lib/graphweld")]])
  graphweld_install_licences(lib/graphweld share/doc/graphweld/licences)
endif()

# The Python package, which only `cmake --install --component python` installs.
set(python COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY python/graphweld DESTINATION . ${python} PATTERN __pycache__ EXCLUDE)
install(TARGETS graphweld_binding RUNTIME_DEPENDENCY_SET python_libraries LIBRARY DESTINATION graphweld/lib ${python})
install(RUNTIME_DEPENDENCY_SET python_libraries DIRECTORIES ${environment}/lib
  PRE_EXCLUDE_REGEXES ${glibc} LIBRARY DESTINATION graphweld/lib ${python})
graphweld_install_licences(graphweld/lib graphweld/licences ${python})
install(CODE "execute_process(COMMAND \"${environment}/bin/python\" -I
  \"${PROJECT_SOURCE_DIR}/scripts/isolate_libraries.py\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/graphweld/lib/libgraphweld.so\"
  --nm \"${CMAKE_NM}\" --strip \"${CMAKE_STRIP}\" --patchelf \"${environment}/bin/patchelf\"
  COMMAND_ERROR_IS_FATAL ANY)" ${python})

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
