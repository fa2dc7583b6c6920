cmake_minimum_required(VERSION 3.26)
project(jax_sparsered LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
option(SPARSERED_WERROR "Treat warnings in the kernels as errors" OFF)
set(SPARSERED_SANITIZE "" CACHE STRING "Sanitizers for the CPU module: address,undefined or thread")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

function(ask_python result)
  execute_process(COMMAND ${Python_EXECUTABLE} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

function(find_python_package result name)
  ask_python(folder -c
    "import importlib.util as u\nprint(list(u.find_spec('${name}').submodule_search_locations)[0])")
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

find_python_package(jaxlib_dir jaxlib)
ask_python(reason_to_skip_cuda ${PROJECT_SOURCE_DIR}/build_backend/sparsered_build.py)

# The modules form a top-level package of their own, so a checkout's jax_sparsered/ cannot hide them.
function(add_backend name suffix no_fused_multiply_add)
  set(folder cpp/sparsered/${name})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.${suffix})
  add_library(${name}_kernels STATIC ${sources})
  # A backward pass computes each message or score again, which must give the same bits.
  set_source_files_properties(${folder}/summarize.${suffix} ${folder}/cotangents.${suffix}
                              ${folder}/attention.${suffix} PROPERTIES COMPILE_OPTIONS ${no_fused_multiply_add})
  target_include_directories(${name}_kernels PUBLIC cpp)
  set_target_properties(${name}_kernels PROPERTIES COMPILE_WARNING_AS_ERROR ${SPARSERED_WERROR})
  nanobind_add_module(${name} STABLE_ABI cpp/ffi/${name}_module.cc)
  target_include_directories(${name} SYSTEM PRIVATE ${jaxlib_dir}/include)
  target_link_libraries(${name} PRIVATE ${name}_kernels)
  install(TARGETS ${name} LIBRARY DESTINATION _sparsered_native)
endfunction()

add_backend(cpu cc -ffp-contract=off)
# Wide vectors cross no real call boundary, so the warning about their ABI does not apply.
target_compile_options(cpu_kernels PRIVATE -Wall -Wextra -Wno-psabi -ffp-contract=fast -fwrapv)
target_compile_definitions(cpu PRIVATE SPARSERED_CUDA_STATUS="${reason_to_skip_cuda}")
if(SPARSERED_SANITIZE)
  target_compile_options(cpu_kernels PUBLIC -fsanitize=${SPARSERED_SANITIZE} -fno-sanitize-recover=all
                         -O1 -g1)
  target_link_options(cpu_kernels PUBLIC -fsanitize=${SPARSERED_SANITIZE})
  add_executable(threads tests/threads.cc)
  target_link_libraries(threads PRIVATE cpu_kernels)
endif()

install(FILES cpp/sparsered/core/compose.h cpp/sparsered/core/numbers.h cpp/sparsered/core/portable.h
              cpp/sparsered/core/states.h DESTINATION _sparsered_native/include/sparsered/core)
install(FILES cpp/sparsered/cuda/block.cuh cpp/sparsered/cuda/halves.cuh cpp/sparsered/cuda/warp.cuh
        DESTINATION _sparsered_native/include/sparsered/cuda)

if(reason_to_skip_cuda)
  message(STATUS "Building without CUDA: ${reason_to_skip_cuda}")
  return()
endif()

find_python_package(toolkit_dir nvidia.cu13)
set(CMAKE_CUDA_COMPILER ${toolkit_dir}/bin/nvcc)
string(APPEND CMAKE_CUDA_FLAGS " -L\"${toolkit_dir}/lib\"")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CMAKE_CUDA_ARCHITECTURES}")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE no_gpu ERROR_QUIET)
  if(no_gpu)
    set(CMAKE_CUDA_ARCHITECTURES 80)  # CMake adds PTX, which newer GPUs compile on first use
  else()
    string(REPLACE "." "" capabilities "${capabilities}")
    string(REGEX MATCHALL "[0-9]+" CMAKE_CUDA_ARCHITECTURES "${capabilities}")
    list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
    list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90$" "90a")  # which has wgmma
    list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^[1-7].$" "80")  # the oldest that compiles
  endif()
endif()
enable_language(CUDA)

add_backend(cuda cu -fmad=false)
target_include_directories(cuda SYSTEM PRIVATE ${toolkit_dir}/include)
list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
target_compile_definitions(cuda PRIVATE SPARSERED_CUDA_ARCHITECTURES="${architectures}")
