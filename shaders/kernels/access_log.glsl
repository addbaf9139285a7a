// For TORCH_VK_SANITIZE. Mirrors vulkan/shader/access_log.h. The generator defines LOG_ADDRESS and
// LOG_LENGTH.

layout(buffer_reference, buffer_reference_align = 8) buffer AccessLog {
  uint count;
  uint unused;
  uvec2 parts[];
};

void log_record(uint kind, int count, int detail, uvec2 place) {
  AccessLog log = AccessLog(LOG_ADDRESS);
  uint number = atomicAdd(log.count, 1u);
  if (number >= LOG_LENGTH) return;
  log.parts[3u * number] = uvec2(kind | gl_LocalInvocationID.x << 8 | uint(count) << 16, detail);
  log.parts[3u * number + 1u] = uvec2(i32_group(), 0u);
  log.parts[3u * number + 2u] = place;
}

const uint LOG_OUTSIDE_ARRAY = 8u;

void log_shared(uint kind, int array, int length, int first, int count) {
  log_record(first < 0 || first + count > length ? LOG_OUTSIDE_ARRAY : kind, count, array,
             uvec2(first, first >> 31));
}

void log_matrix(uint kind, int array, int length, int first, int pitch, int rows, int count) {
  [[dont_unroll]] for (int row = 0; row < rows; ++row)
    log_shared(kind, array, length, first + row * pitch, count);
}
