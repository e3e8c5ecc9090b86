// Pi validates a call before Python sees it, and coerces as it does so. These get a good call past
// Pi, and undo its coercion, so that Python alone decides what is valid.

const ZONELESS = /\d\d:\d\d:\d\d(\.\d+)?$/;

/** @param {unknown} value @returns {value is Record<string, any>} */
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** What the options of a schema allow, worked out once for however many values it has. */
export class Shape {
  /** @type {Map<string | number, Shape>} */
  #children = new Map();

  /** @param {any[]} schemas */
  constructor(schemas) {
    /** @type {(schema: any) => any[]} */
    const options = (schema) => schema?.anyOf?.flatMap(options) ?? (schema ? [schema] : []);
    const all = (this.all = schemas.flatMap(options));
    const has = (/** @type {string} */ type) => all.some((o) => o.type === type);
    this.timed = all.some((o) => /time$/.test(o.format));
    this.textual = has("string") || all.some((o) => !o.type);
    this.whole = has("integer") && !has("number");
  }

  /** @param {string | number} key */
  child(key) {
    const indexed = typeof key === "number";
    /** @type {(option: any) => any} */
    const own = (o) => {
      const named = indexed ? o.prefixItems : o.properties;
      return named && Object.hasOwn(named, key) ? named[key] : undefined;
    };
    // Keys that no option names share one child, so that no input can make this grow.
    const name = this.all.some((o) => own(o) !== undefined) ? key : indexed ? -1 : -2;
    let child = this.#children.get(name);
    if (!child) {
      child = new Shape(
        this.all.map((o) => own(o) ?? (indexed ? o.items : o.additionalProperties)),
      );
      this.#children.set(name, child);
    }
    return child;
  }
}

/**
 * An array or object with `change` applied to each item. It is copied only if one does change.
 * @param {any} value @param {(item: any, key: any) => unknown} change
 */
function mapped(value, change) {
  let copy;
  for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    const item = change(value[key], key);
    if (item !== value[key])
      (copy ??= Array.isArray(value) ? [...value] : { ...value })[key] = item;
  }
  return copy ?? value;
}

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
 * @param {any} value @param {Shape} shape @param {(string | number)[]} path @returns {any}
 */
export function prepare(value, shape, path = []) {
  if (!shape.all.length) return value;
  if (typeof value === "string") {
    if (shape.timed && ZONELESS.test(value)) return `${value}Z`;
    if (!shape.textual) value = parsed(value);
  }
  if (typeof value === "number" && shape.whole && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    // Pi has rounded it already, and a rounded id names something else.
    const where = path.join(".");
    throw new Error(`${where}: Pi rounds an integer this large. Send its digits as a string.`);
  }
  if (typeof value !== "object" || value === null) return value;
  return mapped(value, (item, key) => prepare(item, shape.child(key), [...path, key]));
}

/**
 * What the model sent, wherever Pi only coerced it. Another extension's edits stay.
 * @param {any} raw @param {any} given @returns {any}
 */
export function restore(raw, given) {
  if (raw === undefined || raw === given) return given;
  if (typeof raw === "string" && typeof given === "object") raw = parsed(raw);
  if (Array.isArray(given)) {
    if (Array.isArray(raw)) return mapped(given, (item, index) => restore(raw[index], item));
    return given.length === 1 ? restore(raw, given[0]) : given;
  }
  if (isObject(given)) {
    if (!isObject(raw)) return given;
    const dropped = Object.keys(raw).filter((key) => raw[key] === null && !(key in given));
    const kept = mapped(given, (item, key) => restore(raw[key], item));
    return dropped.length
      ? { ...Object.fromEntries(dropped.map((k) => [k, null])), ...kept }
      : kept;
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
