# What scikit-build-core runs. It compiles nothing: it lays out a finished build as the wheel holds it.
cmake_minimum_required(VERSION 3.28)
project(tandem_wheel LANGUAGES NONE)

set(TANDEM_BUILD "" CACHE PATH "A finished build")
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH packaging)

function(install_by)
  list(JOIN ARGN "\" \"" words)
  install(CODE "execute_process(COMMAND \"${words}\" OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)")
endfunction()

set(tree "\${CMAKE_INSTALL_PREFIX}")
install_by(${CMAKE_COMMAND} --install ${TANDEM_BUILD} --prefix ${tree})
install_by(${CMAKE_COMMAND} --install ${TANDEM_BUILD} --prefix ${tree} --component python)
install_by(${packaging}/drop-icu-tables ${tree})
install_by(${Python_EXECUTABLE} -I ${packaging}/licences.py ${tree})
install_by(${Python_EXECUTABLE} -I ${packaging}/isolate.py ${tree})
