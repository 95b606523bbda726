cmake_minimum_required(VERSION 3.20)
project(graphreel NONE)

install(DIRECTORY traces/ DESTINATION graphreel/traces FILES_MATCHING PATTERN "*.reel")

# Without the recorder, graphreel still reads, checks and views traces.
option(GRAPHREEL_RECORDER "Build the recorder, on the systems that it runs on" ON)
if(NOT GRAPHREEL_RECORDER OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"
   OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  return()
endif()
enable_language(C)
include(CheckSymbolExists)
check_symbol_exists(__GLIBC__ features.h HAS_GLIBC)
if(NOT HAS_GLIBC)
  return()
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
# The compiler does not report what the assembler includes.
file(GLOB KERNELS tracer/csrc/*.ptx)
set_source_files_properties(${SOURCES} PROPERTIES OBJECT_DEPENDS "${KERNELS}")
set_source_files_properties(tracer/csrc/pages.c PROPERTIES COMPILE_OPTIONS -O3)
# Its own unwinder, so that the program's C++ runtime is left alone.
target_link_options(graphreel PRIVATE -static-libgcc -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
target_link_libraries(graphreel PRIVATE dl pthread)

install(TARGETS graphreel DESTINATION graphreel/tracer/lib)
