# cmake -DFOLDER=... -DOUTPUT=... -P EmbedRules.cmake: writes each FOLDER/NAME.rules as `{"NAME", R"(text)"},`.
file(GLOB files ${FOLDER}/*.rules)
set(entries "")
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} text)
  string(APPEND entries "{\"${name}\", R\"rules(${text})rules\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
