# Writes OUTPUT, a C++ source that holds a digest of all that the library under ROOT is built from.
file(GLOB_RECURSE paths "${ROOT}/csrc/*" "${ROOT}/shaders/*")
set(digests "")
foreach(path IN LISTS paths)
  file(SHA256 "${path}" digest)
  string(APPEND digests "${digest}")
endforeach()
string(SHA256 digest "${digests}")
file(WRITE "${OUTPUT}" "#include \"vulkan/base/build.h\"
std::string_view torch_vk::vulkan::build_digest() { return \"${digest}\"; }
")
