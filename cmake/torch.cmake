# The target `torch`, and TORCH_VERSION, from the PyTorch that Python imports.
# find_package(Torch) is avoided: with a CUDA build of PyTorch it demands the CUDA toolkit.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import torch, torch.utils.cpp_extension as e
print(torch.__version__, *e.include_paths(), *e.library_paths(), sep=';', end='')"
  OUTPUT_VARIABLE torch_paths
  COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT torch_paths TORCH_VERSION)
file(TO_CMAKE_PATH "${torch_paths}" torch_paths)

add_library(torch INTERFACE)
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
