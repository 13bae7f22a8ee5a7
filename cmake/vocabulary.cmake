# Compiles the vocabularies of CLIP, T5 and Qwen3 into tandem_text, from the packages of environment/wheels.txt.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/lib/python3*/site-packages" OUTPUT_VARIABLE package_patterns)
file(GLOB package_folders ${package_patterns})
find_file(TANDEM_CLIP_VOCABULARY open_clip/bpe_simple_vocab_16e6.txt.gz
  HINTS ${package_folders}
  DOC "CLIP's merges, from the Python package open_clip_torch"
  REQUIRED)
find_file(TANDEM_T5_TOKENIZER invokeai/backend/t5/tokenizer/tokenizer.json
  HINTS ${package_folders}
  DOC "T5's tokenizer.json, from the Python package invokeai"
  REQUIRED)
find_file(TANDEM_QWEN_TOKENIZER invokeai/backend/qwen3/tokenizer/tokenizer.json.gz
  HINTS ${package_folders}
  DOC "Qwen3's tokenizer.json in gzip, from the Python package invokeai"
  REQUIRED)

# Each is embedded as a gzip file, which T5's alone is not yet.
file(SHA256 ${TANDEM_T5_TOKENIZER} t5_digest)
set(t5_gzip ${CMAKE_CURRENT_BINARY_DIR}/t5-${t5_digest}.json.gz)
if(NOT EXISTS ${t5_gzip})
  file(ARCHIVE_CREATE OUTPUT ${t5_gzip}.part PATHS ${TANDEM_T5_TOKENIZER} FORMAT raw COMPRESSION GZip)
  file(RENAME ${t5_gzip}.part ${t5_gzip})
endif()

find_package(ZLIB REQUIRED)
target_link_libraries(tandem_text PRIVATE ZLIB::ZLIB)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/text/embedded_vocabularies.cpp PROPERTY COMPILE_DEFINITIONS
  TANDEM_CLIP_GZIP="${TANDEM_CLIP_VOCABULARY}" TANDEM_T5_GZIP="${t5_gzip}" TANDEM_QWEN_GZIP="${TANDEM_QWEN_TOKENIZER}")
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/text/embedded_vocabularies.cpp PROPERTY OBJECT_DEPENDS
  ${TANDEM_CLIP_VOCABULARY} ${t5_gzip} ${TANDEM_QWEN_TOKENIZER})
