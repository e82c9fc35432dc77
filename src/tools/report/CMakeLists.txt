kiln_layer(report nlohmann_json::nlohmann_json)

# The page's files go into the library as one text, so that the command needs no file beside it.
foreach(name page.html style.css layout.js modules.js graph.js tables.js main.js)
  file(READ page/${name} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
endforeach()
string(REPLACE "/* STYLE */" "${style.css}" page "${page.html}")
string(REPLACE "/* SCRIPT */" "${layout.js}${modules.js}${graph.js}${tables.js}${main.js}" page "${page}")
configure_file(page/page_text.cc.in page_text.cc @ONLY)
target_sources(kiln_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_text.cc)
