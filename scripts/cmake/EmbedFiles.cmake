# cmake -DPATTERN=... -DOUTPUT=... -P EmbedFiles.cmake: writes each matching NAME.* as `{"NAME", R"(text)"},`.
file(GLOB files ${PATTERN})
set(entries "")
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} text)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
