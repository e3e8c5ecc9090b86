// Pi's events, passed to the Python handlers that asked for them.
import { PATIENCE_MS, Stalled } from "./worker.mjs";

const AFTER_STOP_MS = 3000;

/** The worker's start, its stop and the guards carry these. */
const CARRIED = ["session_start", "session_shutdown", "tool_call", "user_bash"];

/** An event less what is large, circular or of no use to Python. @param {any} event */
function toWire({ signal, context, systemPromptOptions, ...event }) {
  if (event.type === "before_agent_start") event.sections = systemPromptOptions?.sections;
  return event;
}

/** Pi's updates each hold the whole reply so far. Of a text, Python is sent only what is new. */
class Reply {
  /** The block that is growing, how much of it Python has, and which process that is. */
  #sent = { block: "", length: 0, python: {} };

  /** @param {any} update @param {object} python */
  toWire({ type, assistantMessageEvent: { partial, ...step } }, python) {
    const field = /^(text|thinking)_delta$/.exec(step.type)?.[1];
    const text = (field && partial.content[step.contentIndex]?.[field]) ?? "";
    const before = this.#sent;
    // Python cannot take half of a surrogate pair, so such an ending is sent whole, and again.
    const whole = field && !/[\ud800-\udbff]/.test(text.slice(-1));
    const block = `${partial.timestamp} ${step.contentIndex}`; // a handler may have missed its start
    this.#sent = { block: whole ? block : "", length: text.length, python };
    const known = before.python === python && before.block === block;
    if (!whole || !known || text.length < before.length) {
      return { type, assistantMessageEvent: { ...step, partial } };
    }
    return { type, assistantMessageEvent: step, grown: text.slice(before.length) };
  }
}

/**
 * `edited`, with the original of each part that Python left alone. A provider's payload may hold
 * bytes or an abort signal, which do not survive JSON.
 * @param {any} original @param {any} edited @returns {unknown}
 */
function withOriginals(original, edited) {
  if (!(original instanceof Object && edited instanceof Object)) return edited;
  if (!Array.isArray(original) && Object.getPrototypeOf(original) !== Object.prototype) {
    return JSON.stringify(original) === JSON.stringify(edited) ? original : edited;
  }
  for (const key of Object.keys(edited)) edited[key] = withOriginals(original[key], edited[key]);
  return edited;
}

/**
 * From the fields that Python changed to what Pi wants a handler to return. The rest are alike.
 * @type {Record<string, (changed: any, event: any, later: object[]) => unknown>}
 */
const RESULTS = {
  input: ({ handled, ...edits }, { text }) => {
    return handled ? { action: "handled" } : { action: "transform", text, ...edits };
  },
  before_agent_start: ({ systemPrompt, sections, added = [] }, event, later) => {
    later.push(...added);
    if (!sections) return { systemPrompt };
    if (event.systemPromptOptions.sections) {
      event.systemPromptOptions.sections = sections;
      return { systemPrompt };
    }
    // Older Pi has no sections.
    const tagged = Object.entries(sections).map(([tag, text]) => `<${tag}>\n${text}\n</${tag}>`);
    return { systemPrompt: [systemPrompt ?? event.systemPrompt, ...tagged].join("\n\n") };
  },
  before_provider_request: ({ payload }, event) => withOriginals(event.payload, payload),
  session_before_compact: (
    { cancel, summary },
    { preparation: { firstKeptEntryId, tokensBefore } },
  ) => {
    return { cancel, compaction: summary && { summary, firstKeptEntryId, tokensBefore } };
  },
  session_before_tree: ({ cancel, summary }) => ({ cancel, summary: summary && { summary } }),
};

/** Pi takes one message from each `before_agent_start` handler, so we need a handler for each. */
const MAX_ADDED_MESSAGES = 16;

/**
 * @param {import("./load.mjs").Session} session @param {import("./worker.mjs").Worker} worker
 * @param {string} name
 */
export function forward(session, worker, name) {
  if (CARRIED.includes(name)) return;
  if (name === "agent_before_settle" && !session.modern) {
    return session.warn(`Pi ${session.library.VERSION} has no ${name} event. Update Pi to use it.`);
  }
  /** @type {(name: string, handler: (event: any, ctx: import("./load.mjs").Context) => unknown) => void} */
  const on = /** @type {any} */ (session.pi.on);
  /** @type {object[]} */
  const later = [];
  const streamed = new Reply();
  on(name, async (event, ctx) => {
    if (!session.ctx || session.over || !worker.manifest?.events.includes(name)) return;
    if (worker.overdue) return;
    const signal = event.signal ?? ctx.signal;
    const isUpdate = name === "message_update";
    const wire = isUpdate
      ? streamed.toWire(event, worker.ready ? worker.process : {})
      : toWire(event);
    const reply = worker.request("event", wire, signal);
    // A stop must not wait on a blocked loop. The handler still runs when the loop frees up.
    if (worker.unresponsive) return void reply.catch(() => {});
    try {
      const changed = await worker.settle(worker.watch(reply, PATIENCE_MS), signal, AFTER_STOP_MS);
      if (!changed) throw new Error("One was still running after the stop.");
      if (!Object.keys(changed).length) return;
      if (changed.added?.splice(MAX_ADDED_MESSAGES).length) {
        session.warn(`Only the first ${MAX_ADDED_MESSAGES} messages from ${name} were added.`);
      }
      return RESULTS[name]?.(changed, event, later) ?? changed;
    } catch (error) {
      if (session.over) return;
      worker.unresponsive ||= error instanceof Stalled;
      session.warn(`The ${name} handlers were skipped. ${await worker.explain(error)}`);
    }
  });
  if (name !== "before_agent_start") return;
  for (let n = 0; n < MAX_ADDED_MESSAGES; n++) on(name, () => ({ message: later.shift() }));
}
