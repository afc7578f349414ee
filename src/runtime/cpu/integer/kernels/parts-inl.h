// Parts of vectors, for the instruction sets that have no masks. Channels nearly always fill their
// narrow vectors, so these are rare.

constexpr bool kHasMasks = false;

PIPPIN_INLINE Words load_part(const void* from, int64_t bytes) {
  Words v = {};
  std::memcpy(&v, from, bytes);
  return v;
}

PIPPIN_INLINE void store_part(Words v, void* to, int64_t bytes) { std::memcpy(to, &v, bytes); }

PIPPIN_INLINE Words widen_part(const uint8_t* from, int64_t count) {
  uint8_t codes[kLanes] = {};
  std::memcpy(codes, from, count);
  return widen(codes);
}

PIPPIN_INLINE void narrow_part(Words v, uint8_t* to, int64_t count) {
  uint8_t codes[kLanes];
  narrow(v, codes);
  std::memcpy(to, codes, count);
}
