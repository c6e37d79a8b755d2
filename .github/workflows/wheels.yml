# Builds the wheels of a tag, and keeps them as artifacts. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - system: ubuntu-24.04
            build: pjrt/build-wheel x86_64
          - system: ubuntu-24.04-arm
            build: pjrt/build-wheel aarch64
          # This Python is built for two architectures, and would tag the wheel with both.
          - system: macos-15
            build: >-
              MACOSX_DEPLOYMENT_TARGET=11.0 ARCHFLAGS="-arch arm64" python -m pip wheel --no-deps --wheel-dir dist
              --config-settings=--build-option=--plat-name=macosx_11_0_arm64 ./pjrt
          - system: windows-2025
            build: python -m pip wheel --no-deps --wheel-dir dist ./pjrt
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the oldest supported Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - run: ${{ matrix.build }}
      - name: Run JAX and the command
        run: |
          python -m pip install dist/*.whl pytest
          python -m pytest pjrt/tests/test_package.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.system }}
          path: dist/*.whl
