# Runs at install time, once the libraries of the conda prefix `environment` are in lib/graphweld.

set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")

# The linker was told to search the environment too, and CMake leaves that path in.
file(RPATH_SET FILE "${root}/bin/graphweld" NEW_RPATH "$ORIGIN/../lib/graphweld")

# Each package that a bundled library or compiled-in header comes from gets its licence texts and a line in NOTICE.
file(GLOB shipped RELATIVE "${root}/lib/graphweld" "${root}/lib/graphweld/*")
list(TRANSFORM shipped PREPEND lib/)
list(APPEND shipped include/CLI/CLI.hpp include/nlohmann/json.hpp)
set(licences "${root}/share/doc/graphweld/licences")
set(notice "graphweld comes with these conda-forge packages, unmodified. Their licences are in the folders here.\n\n")

file(GLOB records "${environment}/conda-meta/*.json")
foreach(path IN LISTS records)
  file(READ "${path}" record)
  string(JSON files GET "${record}" files)
  set(owned "")
  foreach(file IN LISTS shipped)
    string(FIND "${files}" "\"${file}\"" position)
    if(position GREATER_EQUAL 0)
      list(APPEND owned ${file})
    endif()
  endforeach()
  if(NOT owned)
    continue()
  endif()
  list(REMOVE_ITEM shipped ${owned})

  foreach(key name version license extracted_package_dir)
    string(JSON ${key} GET "${record}" ${key})
  endforeach()
  string(REGEX MATCHALL "share/licenses/[^\"]+" texts "${files}")
  list(TRANSFORM texts PREPEND "${environment}/")
  file(GLOB cached "${extracted_package_dir}/info/licenses/*")
  if(NOT texts AND NOT cached)
    message(FATAL_ERROR "The licence of ${name} has left the package cache. Install the environment again.")
  endif()
  file(INSTALL ${texts} ${cached} DESTINATION "${licences}/${name}" MESSAGE_NEVER)
  string(APPEND notice "${name} ${version}: ${license}\n")
endforeach()

list(FILTER shipped INCLUDE REGEX "^lib/")
if(shipped)
  message(FATAL_ERROR "No package in ${environment} has ${shipped}. Configure with -DGRAPHWELD_BUNDLE=OFF.")
endif()
file(WRITE "${licences}/NOTICE" "${notice}")
