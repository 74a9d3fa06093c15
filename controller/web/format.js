// Figures and names as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * Shows what would be invisible, or would turn the text after it around.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}

/** @param {number} value */
export function count(value) {
  return whole.format(value);
}

/** @param {number} value */
export function compact(value) {
  return short.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${(value / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${compact(Number((seconds * 1000).toPrecision(2)))} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/**
 * In the reader's time zone, with the date unless it is today.
 * @param {string | number} time
 */
export function moment(time) {
  const date = new Date(time);
  const pad = (/** @type {number[]} */ ...parts) => parts.map((part) => String(part).padStart(2, "0"));
  const clock = pad(date.getHours(), date.getMinutes(), date.getSeconds()).join(":");
  if (date.toDateString() === new Date().toDateString()) return clock;
  return `${pad(date.getFullYear(), date.getMonth() + 1, date.getDate()).join("-")} ${clock}`;
}
