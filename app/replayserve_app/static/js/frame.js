// The arrays of a frame, as typed arrays or, for text, as arrays of strings.

const VIEWS = {
  b1: Uint8Array,
  u1: Uint8Array,
  i1: Int8Array,
  u2: Uint16Array,
  i2: Int16Array,
  u4: Uint32Array,
  i4: Int32Array,
  u8: BigUint64Array,
  i8: BigInt64Array,
  f2: Uint16Array,
  f4: Float32Array,
  f8: Float64Array,
};
const TO_NUMBER = { u8: Number, i8: Number, f2: halfToNumber };

/** Gives a Map from each name to its values, flat and in C order. */
export function decodeFrame(buffer) {
  const { meta, arrays, data } = MessagePack.decode(buffer);
  const decode = ({ dtype, shape, offset }) => {
    const kind = dtype.slice(1);
    const length = shape.reduce((product, size) => product * size, 1);
    // Frames align their arrays, so these are views of the reply.
    const values = new VIEWS[kind](data.buffer, data.byteOffset + offset, length);
    return TO_NUMBER[kind] ? Float64Array.from(values, TO_NUMBER[kind]) : values;
  };
  const decoded = new Map(Object.entries(arrays).map(([name, array]) => [name, decode(array)]));
  for (const [name, strings] of Object.entries(meta.texts ?? {})) {
    const rows = Array.from(decoded.get(name), (number) => strings[number]);
    decoded.set(name, rows);
  }
  return decoded;
}

// Only recent browsers have a Float16Array.
function halfToNumber(bits) {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
}
