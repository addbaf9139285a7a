# The target `torch`, TORCH_VERSION and TORCH_BUILD, from the PyTorch that torch-vk will run under.
# find_package(Torch) is avoided: with a CUDA build of PyTorch it demands the CUDA toolkit.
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
list(POP_FRONT torch_paths TORCH_VERSION torch_has_xpu)
file(TO_CMAKE_PATH "${torch_paths}" torch_paths)

# Were the build to succeed, pip would go on to replace this PyTorch with a supported one.
file(READ "${PROJECT_SOURCE_DIR}/pyproject.toml" project_file)
string(REGEX MATCH "torch>=([0-9.]+),<([0-9.]+)" supported_torch "${project_file}")
if(TORCH_VERSION VERSION_LESS CMAKE_MATCH_1 OR TORCH_VERSION VERSION_GREATER_EQUAL CMAKE_MATCH_2)
  message(FATAL_ERROR "PyTorch ${TORCH_VERSION} is installed, and torch-vk does not support it. Nothing was changed. "
                      "To replace it: pip install '${supported_torch}'")
endif()

add_library(torch INTERFACE)
set(TORCH_BUILD "${TORCH_VERSION}")
# It adds a field to each dispatch stub, ahead of ours.
if(torch_has_xpu)
  target_compile_definitions(torch INTERFACE USE_XPU)
  string(APPEND TORCH_BUILD " with XPU")
endif()
foreach(path IN LISTS torch_paths)
  if(path MATCHES "include$" AND EXISTS "${path}")
    target_include_directories(torch SYSTEM INTERFACE "${path}")
  endif()
endforeach()
foreach(name c10 torch_cpu torch_python)
  find_library(library ${name} PATHS ${torch_paths} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_link_libraries(torch INTERFACE "${library}")
  unset(library)
endforeach()
