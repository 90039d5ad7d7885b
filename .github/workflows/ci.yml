name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for torch, once on the host and once in the image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: bash .ci/run
        env:
          CI_BASE_IMAGE: python:3.11-slim
