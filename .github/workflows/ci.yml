name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the Rust that the lints are clean under
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt
          rustup default 1.95.0
      - name: Allow the namespaces that the cluster tests need
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Make room for torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install bindfs, and the libraries that Mooncake links to
        run: sudo apt-get update && sudo apt-get install --yes bindfs libcurl4 libibverbs1 libnuma1
      - run: make fetch
      - run: make test test-wheel test-peers
      - name: Check that the bindings keep to the stable ABI, as a release's wheel needs
        run: cargo check --locked --package headrace-python --features pyo3/abi3-py311

  pythons:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
            3.12
            3.13
      - name: Install the oldest Rust that is supported
        run: |
          rustup toolchain install 1.90.0 --profile minimal
          rustup default 1.90.0
      - run: make test-pythons
