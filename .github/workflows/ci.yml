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
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for torch, once on the host and once in the image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - name: Allow the network namespace in which Ray is tested
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Provide a browser and a broker for the station's tests
        run: |
          sudo apt-get update && sudo apt-get install --yes mosquitto
          sudo ln -sf "$(command -v google-chrome)" /usr/local/bin/chromium
      - run: bash .ci/run
        env:
          CI_SKIP_NOTHING: "1"
          CI_BASE_IMAGE: python:3.11-slim
