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
  set(stable_abi USE_SABI ${SKBUILD_SABI_VERSION})
endif()

set(directives cdivision=True,wraparound=False,initializedcheck=False,auto_pickle=False)
string(APPEND directives ,freethreading_compatible=True)  # the core has no global state
if(CYKRR_CHECKED)
  add_compile_options(-g -fsanitize=address)
  add_link_options(-fsanitize=address)
else()
  string(APPEND directives ,boundscheck=False)
endif()

# clang-cl takes GCC's options after a prefix. MSVC itself has other ones.
if(MSVC)
  set(gnu /clang:)
endif()
if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  set(avx2 /arch:AVX2 /fp:contract)
  set(avx512 /arch:AVX512 /fp:contract)
else()
  set(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512dq -mavx512vl -mfma ${gnu}-mprefer-vector-width=512)
  # These let the compiler vectorise sqrt and selects, and change no result. -ffast-math would, and
  # it would also flush subnormals in the whole process.
  add_compile_options(${gnu}-fno-math-errno ${gnu}-fno-trapping-math)
endif()
# GCC would otherwise move the tile loops' sums out of registers, which halves their speed.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-fno-tree-loop-distribute-patterns -fno-loop-unroll-and-jam)
  if(WIN32)  # it takes the stack to be aligned for wide vectors, which there it is not
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
endif()

# Compiles cython/<source> into the module cykrr.<name>. Further arguments are compiler flags.
function(add_cython_module name source)
  cython_transpile(cython/${source} LANGUAGE C MODULE_NAME cykrr.${name} OUTPUT ${name}.c
                   CYTHON_ARGS -3 -X ${directives} OUTPUT_VARIABLE c_file)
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
  add_cython_module(_core_avx2 core.pyx ${avx2})
  add_cython_module(_core_avx512 core.pyx ${avx512})
endif()
