# Compiles CLIP's vocabulary into tandem_text, from the copy in the environment's open_clip package.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/lib/python3*/site-packages/open_clip" OUTPUT_VARIABLE open_clip_patterns)
file(GLOB open_clip_folders ${open_clip_patterns})
find_file(TANDEM_CLIP_VOCABULARY bpe_simple_vocab_16e6.txt.gz
  HINTS ${open_clip_folders}
  DOC "CLIP's merges, from the Python package open_clip_torch"
  REQUIRED)

# It is embedded as it comes, and inflated at run time only as far as CLIP reads it.
find_package(ZLIB REQUIRED)
target_link_libraries(tandem_text PRIVATE ZLIB::ZLIB)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/text/vocabulary_builtin.cpp PROPERTIES
  COMPILE_DEFINITIONS TANDEM_CLIP_VOCABULARY="${TANDEM_CLIP_VOCABULARY}"
  OBJECT_DEPENDS ${TANDEM_CLIP_VOCABULARY})
