# Compiles the studio and the API's description into tandem_server, as `embedded_files`.
set(web ${PROJECT_SOURCE_DIR}/web)
file(GLOB embedded CONFIGURE_DEPENDS ${web}/*.html ${web}/*.css ${web}/*.js ${web}/*.svg)
list(APPEND embedded ${PROJECT_SOURCE_DIR}/src/server/openapi.json)

set(declarations "")
set(entries "")
foreach(file IN LISTS embedded)
  cmake_path(GET file FILENAME name)
  string(MAKE_C_IDENTIFIER "tandem_embedded_${name}" symbol)
  string(APPEND declarations
    "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${file}\"\n${symbol}_end: .popsection)\");\n"
    "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[], ${symbol}_end[];\n")
  string(APPEND entries "{\"${name}\", {${symbol}, ${symbol}_end}},\n")
endforeach()

set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
// ccache:disable, because it cannot see what the assembler includes.
#include "server/embedded.h"
@declarations@
std::map<std::string, std::string_view> tandem::embedded_files() { return {@entries@}; }
]])
target_sources(tandem_server PRIVATE ${source})
set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${embedded}")
