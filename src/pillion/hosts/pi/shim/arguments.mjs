// Pi validates a call before Python sees it, and coerces as it does so. These get a good call past
// Pi, and undo its coercion, so that Python alone decides what is valid.

const ZONELESS = /\d\d:\d\d:\d\d(\.\d+)?$/;

/** @param {unknown} value @returns {value is Record<string, any>} */
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {any} schema @returns {any[]} */
const options = (schema) => schema?.anyOf?.flatMap(options) ?? (schema ? [schema] : []);

/** @param {string} text */
function parsed(text) {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && value !== null ? value : text;
  } catch {
    return text;
  }
}

/**
 * Decode an object or array that came as a JSON string, and give a time the zone that Pi insists on.
 * @param {any} value @param {any} schema @param {(string | number)[]} path @returns {any}
 */
export function prepare(value, schema, path = []) {
  const all = options(schema);
  if (typeof value === "string") {
    if (all.some((o) => /time$/.test(o.format)) && ZONELESS.test(value)) return `${value}Z`;
    if (all.some((o) => !o.type || o.type === "string")) return value;
    if (all.length) value = parsed(value);
  }
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    // Pi has rounded it already, and a rounded id names something else.
    if (all.some((o) => o.type === "integer") && !all.some((o) => o.type === "number")) {
      const where = path.join(".");
      throw new Error(`${where}: Pi rounds an integer this large. Send its digits as a string.`);
    }
  }
  /** @param {string | number} key @param {(option: any) => any} pick */
  const child = (key, pick) =>
    prepare(value[key], { anyOf: all.map(pick).filter(isObject) }, [...path, key]);
  if (Array.isArray(value)) {
    return value.map((_, index) => child(index, (o) => o.prefixItems?.[index] ?? o.items));
  }
  if (!isObject(value)) return value;
  const field = (/** @type {string} */ key) =>
    child(key, (o) => o.properties?.[key] ?? o.additionalProperties);
  return Object.fromEntries(Object.keys(value).map((key) => [key, field(key)]));
}

/**
 * What the model sent, wherever Pi only coerced it. Another extension's edits stay.
 * @param {any} raw @param {any} given @returns {any}
 */
export function restore(raw, given) {
  if (raw === undefined || raw === given) return given;
  if (typeof raw === "string" && typeof given === "object") raw = parsed(raw);
  if (Array.isArray(given)) {
    if (Array.isArray(raw)) return given.map((item, index) => restore(raw[index], item));
    return given.length === 1 ? restore(raw, given[0]) : given;
  }
  if (isObject(given)) {
    if (!isObject(raw)) return given;
    const dropped = Object.entries(raw).filter(([key, item]) => item === null && !(key in given));
    const kept = Object.entries(given).map(([key, item]) => [key, restore(raw[key], item)]);
    return Object.fromEntries([...dropped, ...kept]);
  }
  if (typeof raw === "string" && typeof given === "string")
    return given === `${raw}Z` ? raw : given;
  return Math.trunc(asNumber(raw)) === given || asNumber(raw) === asNumber(given) ? raw : given;
}

/** Pi converts between any two scalars that come to the same number here. @param {unknown} value */
function asNumber(value) {
  const word = `${value}`.toLowerCase();
  if (["false", "null", "undefined"].includes(word)) return 0;
  return word === "true" ? 1 : Number(word);
}

/**
 * A Python regular expression that JavaScript cannot compile would fail every call in Pi.
 * @param {any} schema @returns {any}
 */
export function forPi(schema) {
  if (Array.isArray(schema)) return schema.map(forPi);
  if (!isObject(schema)) return schema;
  const copy = Object.fromEntries(Object.entries(schema).map(([key, item]) => [key, forPi(item)]));
  if (typeof copy.pattern !== "string" || copy.type !== "string") return copy;
  try {
    new RegExp(copy.pattern, "u");
    return copy;
  } catch {
    const { pattern, description = "", ...rest } = copy;
    return { ...rest, description: `${description} Must match: ${pattern}`.trim() };
  }
}
