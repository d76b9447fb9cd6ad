name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, arch: x86_64 }
          - { os: ubuntu-24.04-arm, arch: aarch64 }
          - { os: macos-latest, arch: arm64, conda: osx-arm64 }
          - { os: macos-latest, arch: x86_64, conda: osx-64 }
          - { os: windows-latest, arch: AMD64 }
    runs-on: ${{ matrix.os }}
    env:
      CIBW_ARCHS: ${{ matrix.arch }}
      # A wheel without OpenMP is an error, not a slower wheel.
      CIBW_CONFIG_SETTINGS: cmake.define.CMAKE_REQUIRE_FIND_PACKAGE_OpenMP=ON
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      # Apple's compiler has no OpenMP runtime, and Homebrew's would tie the wheel to the newest
      # macOS. So the wheel bundles conda-forge's, as scikit-learn's do. Their version 11 will not
      # do: Clang 19 calls __kmpc_dispatch_deinit, which it lacks.
      - name: Install libomp
        if: runner.os == 'macOS'
        run: |
          prefix="$RUNNER_TEMP/libomp"
          brew install micromamba
          micromamba create -y -p "$prefix" -c conda-forge --platform ${{ matrix.conda }} llvm-openmp
          {
            echo "OpenMP_ROOT=$prefix"
            echo "LDFLAGS=-Wl,-rpath,$prefix/lib"
            echo "MACOSX_DEPLOYMENT_TARGET=12.0"
          } >> "$GITHUB_ENV"
      # The core leaves its loops for the compiler to vectorise, and is tuned on GCC and Clang.
      - name: Choose clang-cl
        if: runner.os == 'Windows'
        shell: bash
        run: |
          {
            echo "CC=clang-cl"
            echo "CMAKE_GENERATOR=Ninja"
            echo "OpenMP_ROOT=C:/Program Files/LLVM"
          } >> "$GITHUB_ENV"
      - run: pip install cibuildwheel && cibuildwheel
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}-${{ matrix.arch }}
          path: wheelhouse/*.whl
