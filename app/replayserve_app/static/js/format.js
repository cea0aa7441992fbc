// Numbers and shapes as text. The server sends null for what is not finite.

const MISSING = "–";
// Making a format takes far longer than using one, and the player shows dozens of numbers in each frame.
const FOUR_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

export const count = (value) => (value == null ? MISSING : Math.round(value).toLocaleString("en-US"));

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function number(value) {
  if (!Number.isFinite(value)) return MISSING;
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) return value.toExponential(1);
  return size >= 1000 ? count(value) : FOUR_DIGITS.format(value);
}

/** With enough digits to tell close values apart, as in a sorted list. */
export function precise(value) {
  if (!value) return number(value);
  if (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15) return value.toExponential(4);
  const digits = { maximumSignificantDigits: 7, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
  return value.toLocaleString("en-US", digits);
}

/** For axes, where room is short. */
export function short(value) {
  const size = Math.abs(value);
  if (size < 1e4 || size >= 1e15) return number(value);
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 4 });
}

export function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export const rate = (value) =>
  value ? (value < 100 ? String(Number(value.toPrecision(3))) : count(value)) : MISSING;

export const byteRate = (value) => (value ? `${bytes(value)}/s` : MISSING);

export const shape = (sizes) => (sizes.length ? sizes.join(" × ") : "scalar");

export function actions({ discrete_action: discrete, action_size: size }) {
  return size == null ? MISSING : `${count(size)} ${discrete ? "discrete" : "continuous"}`;
}

export function ending({ terminated, truncated }) {
  if (terminated) return truncated ? "both" : "terminated";
  return truncated ? "truncated" : "unfinished";
}
