name: torch-vk
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu=2.14
  - shaderc
  - libvulkan-headers
  - libvulkan-loader
  - vulkan-validation-layers
  - mesa-lavapipe
  - cmake
  - ninja
  - ccache
  - gtest
  - pip
