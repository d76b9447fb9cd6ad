cmake_minimum_required(VERSION 3.26)
project(cykrr LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(Cython MODULE REQUIRED)
include(UseCython)
include(CheckSymbolExists)

option(CYKRR_OPENMP "Use OpenMP if the compiler has it" ON)
option(CYKRR_CHECKED "Build with bounds checks and AddressSanitizer" OFF)

if(CYKRR_OPENMP)
  find_package(OpenMP COMPONENTS C)
endif()
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi USE_SABI 3.11)
endif()

set(directives cdivision=True,wraparound=False,initializedcheck=False,auto_pickle=False)
string(APPEND directives ,freethreading_compatible=True)  # the core has no global state
if(CYKRR_CHECKED)
  add_compile_options(-g -fsanitize=address)
  add_link_options(-fsanitize=address)
else()
  string(APPEND directives ,boundscheck=False)
endif()

# These let the compiler vectorise sqrt and selects, and change no result. -ffast-math would, and
# it would also flush subnormals in the whole process.
if(NOT MSVC)
  add_compile_options(-fno-math-errno -fno-trapping-math)
endif()
# GCC would otherwise move the tile loops' sums out of registers, which halves their speed.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-fno-tree-loop-distribute-patterns -fno-loop-unroll-and-jam)
endif()

# Compiles cython/<source> into the module cykrr.<name>. Further arguments are compiler flags.
function(add_cython_module name source)
  cython_transpile(cython/${source} LANGUAGE C MODULE_NAME cykrr.${name} OUTPUT ${name}.c
                   CYTHON_ARGS -3 -X ${directives} OUTPUT_VARIABLE c_file)
  if(CYTHON_VERSION VERSION_LESS 3.3)
    add_custom_command(OUTPUT ${c_file} APPEND COMMAND ${CMAKE_COMMAND} -DSOURCE=${c_file}
                       -P ${PROJECT_SOURCE_DIR}/cython/allow_recursion.cmake)
  endif()
  python_add_library(${name} MODULE ${c_file} WITH_SOABI ${stable_abi})
  target_include_directories(${name} PRIVATE cython)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
  install(TARGETS ${name} DESTINATION cykrr)
endfunction()

add_cython_module(_platform platform.pyx)
add_cython_module(_core_baseline core.pyx)

# Ask the compiler: in a cross build on macOS or Windows, CMAKE_SYSTEM_PROCESSOR is the host's.
check_symbol_exists(__x86_64__ "" TARGETS_X86_64)
check_symbol_exists(_M_X64 "" TARGETS_X64)
if(TARGETS_X86_64 OR TARGETS_X64)
  if(MSVC)
    add_cython_module(_core_avx2 core.pyx /arch:AVX2 /fp:contract)
    add_cython_module(_core_avx512 core.pyx /arch:AVX512 /fp:contract)
  else()
    add_cython_module(_core_avx2 core.pyx -mavx2 -mfma)
    add_cython_module(_core_avx512 core.pyx -mavx512f -mavx512dq -mavx512vl -mfma
                      -mprefer-vector-width=512)
  endif()
endif()
