import CPippin
import CoreGraphics

extension Tensor {
  /// The image scaled to f32[1,3,side,side], as (pixel / 255 - mean) / deviation. The defaults are
  /// ImageNet's.
  public init(
    image: CGImage, side: Int, mean: [Float] = [0.485, 0.456, 0.406],
    deviation: [Float] = [0.229, 0.224, 0.225]
  ) throws {
    guard mean.count == 3, deviation.count == 3,
      let context = CGContext(
        data: nil, width: side, height: side, bitsPerComponent: 8, bytesPerRow: 0,
        space: CGColorSpaceCreateDeviceRGB(), bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue),
      let pixels = context.data?.assumingMemoryBound(to: UInt8.self)
    else { throw PippinError("cannot draw the image at that size") }
    context.interpolationQuality = .high
    context.draw(image, in: CGRect(x: 0, y: 0, width: side, height: side))

    var planes = [Float](repeating: 0, count: 3 * side * side)
    withExtendedLifetime(context) {
      pippin_rgba_to_planes(pixels, side, side, context.bytesPerRow, mean, deviation, &planes)
    }
    self.init(shape: [1, 3, Int64(side), Int64(side)], floats: planes)
  }

  /// The best classes, by the softmax of these logits.
  public func topClasses(_ limit: Int) -> [(index: Int, probability: Float)] {
    let logits = floats ?? []
    var best = [PippinClass](repeating: PippinClass(), count: limit)
    let count = pippin_top_classes(logits, logits.count, &best, limit)
    return best.prefix(count).map { (index: $0.index, probability: $0.probability) }
  }
}
