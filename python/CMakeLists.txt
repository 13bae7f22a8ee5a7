find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/lib/python3*/site-packages/nanobind/cmake" OUTPUT_VARIABLE nanobind_patterns)
file(GLOB nanobind_folders ${nanobind_patterns})
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folders})

# It lies in lib/, beside the back ends, and so finds them and the miniature as the program does.
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tandem_python STABLE_ABI NB_DOMAIN tandem NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(tandem_python PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tandem_python PRIVATE tandem_engine)
set_target_properties(tandem_python PROPERTIES OUTPUT_NAME _native)
add_dependencies(tandem_python tandem_backends)

# With this folder of the build on Python's path, `import tandem` gives the checkout's package.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tandem)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/lib SYMBOLIC)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py tandem/*.py)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()
