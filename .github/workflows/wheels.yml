name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheels.yml, pyproject.toml, scripts/check_wheel]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        # Each is built on its own architecture, so that it can be run there.
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The wheel uses the stable ABI, so it serves this version and all later ones.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Read the Rust that Cargo.toml names
        id: rust
        run: sed -n 's/^rust-version = "\(.*\)"/version=\1/p' Cargo.toml >>"$GITHUB_OUTPUT"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: ${{ steps.rust.outputs.version }}
          manylinux: "2_28"
          args: --locked --release --out dist
      - run: scripts/check_wheel dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error
