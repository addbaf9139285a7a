cmake_minimum_required(VERSION 3.25)
project(torch_vk LANGUAGES CXX)

option(TORCH_VK_TESTS "Build the C++ tests" OFF)
# Even precompiled, PyTorch's headers cost GCC three seconds for each unit.
option(CMAKE_UNITY_BUILD "Compile sources in batches" ON)
set(TORCH_VK_UNITY_MODE GROUP CACHE STRING "GROUP batches by folder, BATCH by count")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 14 CACHE STRING "Sources in each batch")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(MSVC)
  add_compile_options(/bigobj /utf-8)
else()
  # A launch takes up to a tenth less of the host's time than at -O1. One level serves all folders, since
  # GCC can crash on a header that was precompiled at another.
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
  add_compile_options(-Wall $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env CCACHE_SLOPPINESS=pch_defines,time_macros "${CCACHE}")
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/torch.cmake)

# A conda environment holds these beside its Python.
cmake_path(GET Python_EXECUTABLE PARENT_PATH python_folder)
list(PREPEND CMAKE_PREFIX_PATH "${python_folder}/.." "$ENV{VULKAN_SDK}")
find_path(VULKAN_HEADERS vulkan/vulkan.hpp REQUIRED)
find_path(SHADERC_HEADERS shaderc/shaderc.hpp REQUIRED)
if(WIN32)
  # Python does not search PATH for an extension's libraries.
  find_library(SHADERC NAMES shaderc_combined REQUIRED)
else()
  find_library(SHADERC NAMES shaderc_shared shaderc REQUIRED)
endif()
# Debian's shaderc leaves the symbols of glslang and SPIRV-Tools to static libraries beside it.
cmake_path(GET SHADERC PARENT_PATH shaderc_folder)
if(LINUX AND EXISTS "${shaderc_folder}/libglslang.a")
  set(SHADERC "")
  foreach(part shaderc_combined glslang MachineIndependent GenericCodeGen OSDependent OGLCompiler SPIRV
               SPIRV-Tools-opt SPIRV-Tools)
    file(GLOB archive "${shaderc_folder}/lib${part}.a")
    list(APPEND SHADERC ${archive})
  endforeach()
  list(JOIN SHADERC "," SHADERC)
  set(SHADERC "$<LINK_GROUP:RESCAN,${SHADERC}>")
endif()
find_package(Threads REQUIRED)

file(GLOB_RECURSE shaders CONFIGURE_DEPENDS shaders/*.glsl)
add_custom_command(
  OUTPUT shader_files.cpp
  COMMAND "${CMAKE_COMMAND}" "-DSHADERS=${PROJECT_SOURCE_DIR}/shaders" -DOUTPUT=shader_files.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_shaders.cmake"
  DEPENDS ${shaders} cmake/embed_shaders.cmake)

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS csrc/*.cpp csrc/*.h)
add_custom_command(
  OUTPUT build_digest.cpp
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -DOUTPUT=build_digest.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/digest_sources.cmake"
  DEPENDS ${all_sources} ${shaders} cmake/digest_sources.cmake)

file(GLOB_RECURSE vulkan_sources CONFIGURE_DEPENDS csrc/vulkan/*.cpp)
add_library(vulkan_layer STATIC ${vulkan_sources} shader_files.cpp build_digest.cpp)
target_include_directories(vulkan_layer PUBLIC csrc)
target_include_directories(vulkan_layer SYSTEM PUBLIC "${VULKAN_HEADERS}" "${SHADERC_HEADERS}")
target_link_libraries(vulkan_layer PUBLIC "${SHADERC}" Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(shader_files.cpp build_digest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT CMAKE_UNITY_BUILD)
  target_precompile_headers(vulkan_layer PRIVATE csrc/vulkan/base/api.h)
endif()

# Each folder is a batch, so that a new file rebuilds only its neighbours.
file(GLOB_RECURSE torch_sources CONFIGURE_DEPENDS csrc/*.cpp)
list(REMOVE_ITEM torch_sources ${vulkan_sources})
foreach(source IN LISTS torch_sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}/csrc")
  string(REGEX REPLACE "^backend/.*" "backend" folder "${folder}")  # its folders are small
  string(MAKE_C_IDENTIFIER "${folder}" folder)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${folder}")
endforeach()
add_custom_target(_C)
foreach(name IN LISTS TORCH_BUILDS)
  set(target library-${name})
  Python_add_library(${target} MODULE WITH_SOABI ${torch_sources})
  add_dependencies(_C ${target})
  # CMake's own run path leaves out folders inside the source tree, such as .venv/lib.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${name}
                        ARCHIVE_OUTPUT_DIRECTORY ${name} DEFINE_SYMBOL ""
                        UNITY_BUILD_MODE ${TORCH_VK_UNITY_MODE} INSTALL_RPATH "${shaderc_folder}")
  # PyTorch comes first, as the folder with Vulkan's headers may hold those of another PyTorch.
  target_link_libraries(${target} PRIVATE torch-${name} vulkan_layer)
  target_precompile_headers(${target} PRIVATE csrc/precompiled.h)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_compile_options(${target} PRIVATE -include "${PROJECT_SOURCE_DIR}/csrc/precompiled.h")
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION torch_vk/_libraries/${name})
endforeach()

# A Vulkan driver and its licence, for systems that have none.
if(DEFINED ENV{TORCH_VK_DRIVER_FOLDER})
  install(DIRECTORY "$ENV{TORCH_VK_DRIVER_FOLDER}/" DESTINATION torch_vk/_driver)
endif()

if(TORCH_VK_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(vulkan_tests ${test_sources})
  target_link_libraries(vulkan_tests PRIVATE vulkan_layer GTest::gtest_main)
  # conda's GoogleTest needs the newer libstdc++ beside it, which only the run finds.
  target_link_options(vulkan_tests PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)

  add_library(misbehaving_layer MODULE tests/layer/misbehaving.cpp)
  target_include_directories(misbehaving_layer PRIVATE audit)
  target_include_directories(misbehaving_layer SYSTEM PRIVATE "${VULKAN_HEADERS}")
  set_target_properties(misbehaving_layer PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY layer)
  file(GENERATE OUTPUT layer/misbehaving.json INPUT tests/layer/misbehaving.json)
endif()
