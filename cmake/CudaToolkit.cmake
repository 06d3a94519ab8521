# Finds nvcc and asks it what it is. CMake's own CUDA language is not used: it fails on any
# architecture that nvcc lacks, and it links the CUDA runtime.
#
# Sets NEARATTN_HAS_CUDA and, when that is on, NEARATTN_NVCC, NEARATTN_CUDA_INCLUDE_DIR,
# nvcc (the command with its common flags), nvcc_release and nvcc_architectures.

# Where the variable `name` is empty, takes the first of these environment variables that is set.
# Its value is remembered, because the build may run CMake again from another shell.
function(nearattn_default_from_environment name)
  foreach(variable IN LISTS ARGN)
    if(NOT "$ENV{${variable}}" STREQUAL "")
      set(NEARATTN_LAST_${name} "$ENV{${variable}}" CACHE INTERNAL "")
      break()
    endif()
  endforeach()
  if("${${name}}" STREQUAL "")
    set(${name} "${NEARATTN_LAST_${name}}" PARENT_SCOPE)
  endif()
endfunction()

nearattn_default_from_environment(NEARATTN_CUDA NEARATTN_CUDA)
nearattn_default_from_environment(CMAKE_CUDA_COMPILER CUDACXX)
nearattn_default_from_environment(CMAKE_CUDA_HOST_COMPILER CUDAHOSTCXX)

set(NEARATTN_HAS_CUDA OFF)
string(TOUPPER "${NEARATTN_CUDA}" mode)
if(mode MATCHES "^(OFF|0|NO|FALSE)$")
  message(STATUS "nearattn: no CUDA kernels, because NEARATTN_CUDA is OFF")
  return()
elseif(NOT mode MATCHES "^(AUTO|ON|1|YES|TRUE)?$")
  message(FATAL_ERROR "nearattn: NEARATTN_CUDA is \"${NEARATTN_CUDA}\". Use ON, OFF or AUTO.")
endif()

if(CMAKE_CUDA_COMPILER)
  set(NEARATTN_NVCC "${CMAKE_CUDA_COMPILER}")
else()
  find_program(NEARATTN_NVCC nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
endif()
if(NOT NEARATTN_NVCC)
  if(NOT mode MATCHES "^(AUTO)?$")
    message(FATAL_ERROR "nearattn: NEARATTN_CUDA is ON, but nvcc was not found. Put it on PATH, "
      "or set CUDA_HOME to a CUDA toolkit of release 11.8 or newer.")
  endif()
  message(STATUS "nearattn: no CUDA kernels, because nvcc was not found (set CUDA_HOME)")
  return()
endif()

# No host code is compiled, so nvcc's limit on the host compiler's version protects nothing.
set(nvcc "${NEARATTN_NVCC}" -std=c++17 -allow-unsupported-compiler -Wno-deprecated-gpu-targets)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND nvcc -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()

function(nearattn_ask_nvcc out)
  execute_process(COMMAND ${nvcc} ${ARGN}
                  RESULT_VARIABLE failure OUTPUT_VARIABLE answer ERROR_VARIABLE errors)
  if(failure)
    message(FATAL_ERROR "nearattn: ${NEARATTN_NVCC} does not work (${failure}).\n${errors}\n"
      "Set CUDACXX to another nvcc, or NEARATTN_CUDA=OFF to build for the CPU only.")
  endif()
  set(${out} "${answer}" PARENT_SCOPE)
endfunction()

nearattn_ask_nvcc(answer --version)
string(REGEX REPLACE ".*release ([0-9]+\\.[0-9]+).*" "\\1" nvcc_release "${answer}")
if(nvcc_release VERSION_LESS 11.8)
  message(FATAL_ERROR "nearattn: ${NEARATTN_NVCC} is CUDA ${nvcc_release}, and the kernels need "
    "11.8 or newer. Set CUDACXX to a newer nvcc, or NEARATTN_CUDA=OFF to build for the CPU only.")
endif()

nearattn_ask_nvcc(answer --list-gpu-code)
string(REGEX MATCHALL "[0-9]+" nvcc_architectures "${answer}")

# The path of cuda.h among the probe's dependencies holds for every layout of toolkit.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/probe.cu CONTENT "#include <cuda.h>\n")
nearattn_ask_nvcc(answer -M ${PROJECT_BINARY_DIR}/probe.cu)
string(REGEX MATCH "(/[^\n]*)/cuda\\.h" answer "${answer}")
string(REPLACE "\\ " " " NEARATTN_CUDA_INCLUDE_DIR "${CMAKE_MATCH_1}")
set(NEARATTN_HAS_CUDA ON)
