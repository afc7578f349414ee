# Builds and tests on Apple hardware, and tries the real frameworks.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: make all
      - name: Run the C++ tests
        run: ctest --preset release -j 3
      - name: Hold Core ML and MPSGraph to the CPU
        if: ${{ !cancelled() }}
        run: build/pippin doctor --self-test -o doctor.txt
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: doctor
          path: doctor.txt

  swift:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Make the XCFramework
        run: tools/make-xcframework.sh
      - name: Build the Swift package
        run: swift build --package-path swift
      - name: Build the app
        working-directory: examples/swiftui/Classify.swiftpm
        run: >
          xcodebuild -scheme Classify -destination 'generic/platform=iOS Simulator'
          ARCHS=arm64 CODE_SIGNING_ALLOWED=NO build
