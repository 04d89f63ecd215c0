# The pinned toolchain and dependencies. scripts/setup installs them.
name: graphweld
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=15
  - sysroot_linux-64=2.28
  - cmake>=3.28
  - ninja
  - clang-22  # Its built-in headers, which clang-tidy needs.
  - clang-tools=22
  - libonnx=1.22
  - libhwy=1.4
  - cli11=2.7
  - nlohmann_json=3.12
  - doctest=2.5
  - xxhash
  - libuv>=1.52
  # Tests and scripts only.
  - python=3.11
  - onnx=1.22
  - onnxruntime=1.26=*cpu
  - distributed
  - jsonschema
  - pytest
  - ruff
  - mypy
  # The wheel.
  - scikit-build-core
  - python-build
  - auditwheel
  - patchelf>=0.18
