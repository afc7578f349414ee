// swift-tools-version:5.7
// Run tools/make-xcframework.sh first. See docs/shipping.md.
import PackageDescription

let package = Package(
  name: "Pippin",
  platforms: [.iOS(.v15), .macOS(.v12)],
  products: [.library(name: "Pippin", targets: ["Pippin"])],
  targets: [
    .binaryTarget(name: "CPippin", path: "CPippin.xcframework"),
    .target(
      name: "Pippin",
      dependencies: ["CPippin"],
      linkerSettings: [.linkedLibrary("c++"), .linkedLibrary("objc")]),
  ]
)
