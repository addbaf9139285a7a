"""Users' own kernels, in GLSL or Triton."""
