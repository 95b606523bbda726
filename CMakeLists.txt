cmake_minimum_required(VERSION 3.20)
project(graphreel C)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "graphreel's recorder is written for Linux on x86-64")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB SPEC CONFIGURE_DEPENDS src/graphreel/spec/*.py tracer/generate.py)
file(GLOB SOURCES CONFIGURE_DEPENDS tracer/csrc/*.c)

add_custom_command(
  OUTPUT wrappers.c spec.h
  DEPENDS ${SPEC}
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/src
  COMMAND Python::Interpreter -B -m graphreel.tracer.generate ${CMAKE_BINARY_DIR})

add_library(graphreel SHARED wrappers.c spec.h ${SOURCES})
target_include_directories(graphreel PRIVATE tracer/csrc ${CMAKE_BINARY_DIR})
target_compile_definitions(graphreel PRIVATE _GNU_SOURCE SOURCE_FOLDER="${CMAKE_SOURCE_DIR}/tracer/csrc")
target_compile_options(graphreel PRIVATE -O2 -Wall -Wextra -Wno-missing-field-initializers
  -fno-plt -fvisibility=hidden -ftls-model=initial-exec)
set_source_files_properties(tracer/csrc/pages.c PROPERTIES COMPILE_OPTIONS -O3)
# Its own unwinder, so that the program's C++ runtime is left alone.
target_link_options(graphreel PRIVATE -static-libgcc -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
target_link_libraries(graphreel PRIVATE dl pthread)

install(TARGETS graphreel DESTINATION graphreel/tracer/lib)
install(DIRECTORY traces/ DESTINATION graphreel/traces FILES_MATCHING PATTERN "*.reel")
