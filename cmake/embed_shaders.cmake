# Writes OUTPUT, a C++ source that holds every .glsl file under SHADERS.
file(GLOB_RECURSE paths RELATIVE "${SHADERS}" "${SHADERS}/*.glsl")
set(entries "")
foreach(path IN LISTS paths)
  file(READ "${SHADERS}/${path}" text)
  string(LENGTH "${text}" length)
  string(APPEND entries "    {\"${path}\",\n")
  # In pieces, because MSVC limits the length of one literal.
  foreach(start RANGE 0 ${length} 8000)
    string(SUBSTRING "${text}" ${start} 8000 piece)
    string(APPEND entries "R\"glsl(${piece})glsl\"\n")
  endforeach()
  string(APPEND entries "},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"vulkan/shader/shader_library.h\"
std::span<const torch_vk::vulkan::ShaderFile> torch_vk::vulkan::shader_files() {
  static constexpr ShaderFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
