import CPippin
import Foundation

public struct PippinError: LocalizedError {
  public let errorDescription: String?

  init(_ message: String = String(cString: pippin_last_error())) { errorDescription = message }
}

/// A dense row-major array.
public struct Tensor {
  public var type: PippinType
  public var shape: [Int64]
  public var data: Data

  public init(type: PippinType, shape: [Int64], data: Data) {
    self.type = type
    self.shape = shape
    self.data = data
  }

  public init(shape: [Int64], floats: [Float]) {
    self.init(type: PIPPIN_F32, shape: shape, data: floats.withUnsafeBytes { Data($0) })
  }

  /// Nil unless the type is f32.
  public var floats: [Float]? {
    type == PIPPIN_F32 ? data.withUnsafeBytes { Array($0.bindMemory(to: Float.self)) } : nil
  }

  init(copying tensor: PippinTensor) {
    type = tensor.type
    shape = Array(UnsafeBufferPointer(start: tensor.shape, count: tensor.rank))
    data = tensor.data.map { Data(bytes: $0, count: tensor.byte_size) } ?? Data()
  }
}

/// Where a program may run. The CPU takes whatever the chosen back ends cannot.
public enum Backend: String, CaseIterable {
  case any = "Any"
  case coreML = "Core ML"
  case mpsGraph = "MPSGraph"
  case cpu = "CPU"
}

/// Runs a .pippin program. Use it from one thread at a time.
public final class Session {
  private let handle: OpaquePointer

  /// This can take seconds the first time, so keep it off the main thread.
  public init(contentsOf url: URL, backend: Backend = .any, selfCheck: Bool = false) throws {
    guard let program = pippin_program_load(url.path) else { throw PippinError() }
    defer { pippin_program_free(program) }
    var options = PippinOptions()
    options.without_coreml = backend == .mpsGraph || backend == .cpu
    options.without_mps = backend == .coreML || backend == .cpu
    options.self_check = selfCheck
    guard let session = pippin_session_create(program, &options) else { throw PippinError() }
    handle = session
  }

  deinit { pippin_session_free(handle) }

  /// Takes the inputs in the model's order, and gives the outputs in theirs.
  public func run(_ inputs: [Tensor]) throws -> [Tensor] { try run(inputs[...], after: []) }

  /// Makes the run in progress throw. Any thread may call this.
  public func cancel() { pippin_cancel(handle) }

  public func resetState() { pippin_reset_state(handle) }

  /// Where each partition last ran, and why if it fell back.
  public var placement: String { pippin_placement_report(handle).map { String(cString: $0) } ?? "" }

  // A pointer is valid only inside its closure, so each input nests the rest.
  private func run(_ rest: ArraySlice<Tensor>, after lent: [PippinTensor]) throws -> [Tensor] {
    guard let next = rest.first else {
      var outputs: UnsafePointer<PippinTensor>?
      var count = 0
      guard pippin_run(handle, lent, lent.count, &outputs, &count) else { throw PippinError() }
      return UnsafeBufferPointer(start: outputs, count: count).map(Tensor.init(copying:))
    }
    return try next.shape.withUnsafeBufferPointer { shape -> [Tensor] in
      try next.data.withUnsafeBytes { (bytes: UnsafeRawBufferPointer) -> [Tensor] in
        let tensor = PippinTensor(
          name: nil, type: next.type, rank: shape.count, shape: shape.baseAddress,
          data: bytes.baseAddress, byte_size: bytes.count)
        return try run(rest.dropFirst(), after: lent + [tensor])
      }
    }
  }
}
