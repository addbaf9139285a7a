# The PyTorch versions to build for. Each name in TORCH_BUILDS, such as 2.14 or 2.14-xpu, has a target torch-NAME.
# find_package(Torch) is avoided: with a CUDA build of PyTorch it demands the CUDA toolkit.
set(TORCH_VK_TORCH_FOLDER "$ENV{TORCH_VK_TORCH_FOLDER}" CACHE PATH "Unpacked wheels, in place of the installed PyTorch")

function(add_torch version has_xpu)
  # Were the build to succeed, pip would go on to replace this PyTorch with a supported one.
  file(READ "${PROJECT_SOURCE_DIR}/pyproject.toml" project_file)
  string(REGEX MATCH "torch>=([0-9.]+),<([0-9.]+)" supported_torch "${project_file}")
  if(version VERSION_LESS CMAKE_MATCH_1 OR version VERSION_GREATER_EQUAL CMAKE_MATCH_2)
    message(FATAL_ERROR "PyTorch ${version} is installed, and torch-vk does not support it. Nothing was changed. "
                        "To replace it: pip install '${supported_torch}'")
  endif()

  string(REGEX MATCH "^[0-9]+\\.[0-9]+" name "${version}")
  if(has_xpu)
    string(APPEND name "-xpu")
  endif()
  add_library(torch-${name} INTERFACE)
  # It adds a field to each dispatch stub, ahead of ours.
  target_compile_definitions(torch-${name} INTERFACE $<$<BOOL:${has_xpu}>:USE_XPU>)
  foreach(path IN LISTS ARGN)
    if(path MATCHES "include$" AND EXISTS "${path}")
      target_include_directories(torch-${name} SYSTEM INTERFACE "${path}")
    endif()
    if(EXISTS "${path}/kineto")
      target_include_directories(torch-${name} SYSTEM INTERFACE "${path}/kineto")
    endif()
  endforeach()
  foreach(part c10 torch_cpu torch_python)
    find_library(library ${part} PATHS ${ARGN} NO_DEFAULT_PATH NO_CACHE REQUIRED)
    target_link_libraries(torch-${name} INTERFACE "${library}")
    unset(library)
  endforeach()
  set(TORCH_BUILDS ${TORCH_BUILDS} ${name} PARENT_SCOPE)
endfunction()

if(TORCH_VK_TORCH_FOLDER)
  cmake_path(ABSOLUTE_PATH TORCH_VK_TORCH_FOLDER BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
  file(GLOB versions RELATIVE "${TORCH_VK_TORCH_FOLDER}" "${TORCH_VK_TORCH_FOLDER}/*")
  foreach(version IN LISTS versions)
    set(root "${TORCH_VK_TORCH_FOLDER}/${version}/torch")
    add_torch(${version} OFF "${root}/include" "${root}/include/torch/csrc/api/include" "${root}/lib")
  endforeach()
  return()
endif()

set(describe_torch "import torch, torch.utils.cpp_extension as e
print(torch.__version__, torch._C._has_xpu, *e.include_paths(), *e.library_paths(), sep=';', end='')")

# An isolated build of pip hides the user's PyTorch behind the newest. -E undoes that.
set(torch_paths "")
if("$ENV{PYTHONPATH}" MATCHES "pip-build-env")
  execute_process(COMMAND "${Python_EXECUTABLE}" -E -c "${describe_torch}" OUTPUT_VARIABLE torch_paths ERROR_QUIET)
endif()
if(NOT torch_paths)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${describe_torch}" OUTPUT_VARIABLE torch_paths)
endif()
if(NOT torch_paths)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import PyTorch. Install it first: pip install torch")
endif()
list(POP_FRONT torch_paths torch_version torch_has_xpu)
file(TO_CMAKE_PATH "${torch_paths}" torch_paths)
add_torch(${torch_version} ${torch_has_xpu} ${torch_paths})
