// Depthwise convolution. A dot product adds neighbours within a lane, so each lane is given one
// channel's codes from several lines, and one instruction then does a column of the window.
// The including file has defined Stacks: kHeight, the kPixels of a tile, and `dot` on such words.

struct Stacking {
  static constexpr int kHeight = Stacks::kHeight;
  static constexpr uint32_t kStaging = kStagedZero * 0x01010101u;

  const CodeRows* lines;
  Sums out;

  template <int kVectors>
  PIPPIN_INLINE void run(int64_t first, int64_t pixels, int64_t c, int64_t count) const {
    const int64_t width = padded(out.columns);
    CodeRows from[kHeight];
    PIPPIN_UNROLL for (int i = 0; i < kHeight; ++i) {
      from[i] = {lines[i].data + first * lines[i].stride + c, lines[i].stride};
    }
    for (int32_t* to = out.data + first * width + c; pixels-- > 0; to += width) {
      Words stacks[4] = {};
      if (count == kVectorBytes || (kHasMasks && kVectors > 1)) {
        Words bytes[kHeight];
        PIPPIN_UNROLL for (int i = 0; i < kHeight; ++i) {
          bytes[i] =
              count == kVectorBytes ? load<Words>(from[i].data) : load_part(from[i].data, count);
        }
        stack_bytes(bytes, stacks);
      } else {
        PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
          PIPPIN_UNROLL for (int i = 0; i < kHeight; ++i) {
            stacks[v] |= load_codes(from[i].data + v * kLanes, left_at<kVectors>(v, count))
                         << (i * 32 / kHeight);
          }
        }
      }
      PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) store(stacks[v] ^ kStaging, to + v * kLanes);
      PIPPIN_UNROLL for (CodeRows& line : from) line.data += line.stride;
    }
  }
};

void stack(const CodeRows* lines, Sums out) {
  for_each_part(out.rows, out.columns, Stacking{lines, out});
}

struct Depthwise {
  StackWindow w;

  template <int kPixels, int kVectors>
  PIPPIN_INLINE void tile(int64_t first, int64_t c, const int32_t* starts) const {
    const int64_t width = padded(w.out.columns), step = w.stride * width;
    Words sums[kPixels][kVectors];
    const int32_t* pixels[kPixels];
    PIPPIN_UNROLL for (int x = 0; x < kPixels; ++x) {
      pixels[x] = w.stacks + (first + x) * step + c;
      PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) sums[x][v] =
          load<Words>(starts + v * kLanes);
    }
    const int32_t *weight = w.weights + c, *tap = w.taps.data(), *end = tap + w.taps.size();
    do {
      const int64_t at = *tap * width;
      PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words weights = load<Words>(weight + v * kLanes);
        PIPPIN_UNROLL for (int x = 0; x < kPixels; ++x) {
          Stacks::dot(sums[x][v], load<Words>(pixels[x] + at + v * kLanes), weights);
        }
      }
      weight += w.weight_stride;
    } while (++tap < end);
    int32_t* out = w.out.data + first * width + c;
    PIPPIN_UNROLL for (int x = 0; x < kPixels; ++x, out += width) {
      PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[x][v], out + v * kLanes);
    }
  }

  template <int kVectors>
  __attribute__((noinline)) void run(int64_t first, int64_t pixels, int64_t c, int64_t) const {
    constexpr int kPixels = Stacks::kPixels;
    const Depthwise own = *this;  // No store can change this copy.
    alignas(kVectorBytes) int32_t starts[kVectors * kLanes];
    PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(start_of(w.start, c + v * kLanes), starts + v * kLanes);
    }
    const int64_t end = first + pixels;
    for (; first + kPixels <= end; first += kPixels) own.tile<kPixels, kVectors>(first, c, starts);
    for (; first < end; ++first) own.tile<1, kVectors>(first, c, starts);
  }
};

void depthwise(const StackWindow& window) {
  for_each_part(window.out.rows, window.out.columns, Depthwise{window});
}
