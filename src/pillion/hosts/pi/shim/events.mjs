// Pi's events, passed to the Python handlers that asked for them.
import { PATIENCE_MS, Stalled } from "./worker.mjs";

const AFTER_STOP_MS = 3000;
const MAX_BATCH = 200;

/** The worker's start, its stop and the guards carry these. */
const CARRIED = ["session_start", "session_shutdown", "tool_call", "user_bash"];

/** An event less what is large, circular or of no use to Python. @param {any} event */
function toWire({ signal, context, systemPromptOptions, ...event }) {
  if (event.type === "before_agent_start") event.sections = systemPromptOptions?.sections;
  return event;
}

/** The pieces of a reply, on their way to one worker's `message_update` handlers. */
class Pieces {
  /** @type {object[]} */
  #waiting = [];
  /** The block that is growing, how much of it Python has, and which process that is. */
  #sent = { block: "", length: 0, python: {} };
  /** How much of the latest call's arguments has come. */
  #streamed = 0;

  /**
   * @param {import("./worker.mjs").Worker} worker
   * @param {(reply: Promise<any>, signal?: AbortSignal) => Promise<any>} wait It may give up.
   */
  constructor(worker, wait) {
    this.worker = worker;
    this.wait = wait;
  }

  /** @param {object} update @param {AbortSignal} [signal] */
  add(update, signal) {
    this.#waiting.push(update);
    this.worker.hearing ??= this.#hear(signal);
  }

  /** @param {AbortSignal} [signal] */
  async #hear(signal) {
    while (this.#waiting.length) {
      if ((await this.wait(this.#send(signal), signal)) || !signal?.aborted) continue;
      // What is left would hold up the stop, or be heard during the next reply.
      this.#waiting = [];
      this.#sent.block = "";
      this.worker.process.request("drop_updates").catch(() => {});
    }
    this.worker.hearing = undefined;
  }

  /** @param {AbortSignal} [signal] */
  async #send(signal) {
    while (this.#waiting.length) {
      const python = this.worker.ready ? this.worker.process : {};
      const batch = this.#waiting.splice(0, MAX_BATCH).map((each) => this.#toWire(each, python));
      await this.worker.request("updates", batch, signal);
    }
    return true;
  }

  /**
   * Pi's updates each hold the whole reply so far. Of a text, Python is sent only what is new, and
   * a call's arguments only once they have grown by a quarter.
   * @param {any} update @param {object} python
   */
  #toWire({ type, assistantMessageEvent: { partial, ...step } }, python) {
    const before = this.#sent;
    const block = `${partial.timestamp} ${step.contentIndex}`; // a handler may have missed its start
    const known = before.python === python && before.block === block;
    const whole = { type, assistantMessageEvent: { ...step, partial } };
    if (step.type === "toolcall_delta") {
      this.#streamed = (known ? this.#streamed : 0) + step.delta.length;
      if (known && this.#streamed < 1.25 * before.length) {
        return { type, assistantMessageEvent: step, grown: "" };
      }
      this.#sent = { block, length: this.#streamed, python };
      return whole;
    }
    const field = /^(text|thinking)_delta$/.exec(step.type)?.[1];
    const text = (field && partial.content[step.contentIndex]?.[field]) ?? "";
    // Python cannot take half of a surrogate pair, so such an ending is sent whole, and again.
    const sound = field && !/[\ud800-\udbff]/.test(text.slice(-1));
    this.#sent = { block: sound ? block : "", length: text.length, python };
    if (!sound || !known || text.length < before.length) return whole;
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
 * @param {import("./session.mjs").Session} session @param {import("./worker.mjs").Worker} worker
 * @param {string} name
 */
export function forward(session, worker, name) {
  if (CARRIED.includes(name)) return;
  if (name === "agent_before_settle" && !session.modern) {
    return session.warn(`Pi ${session.library.VERSION} has no ${name} event. Update Pi to use it.`);
  }
  /** @type {(name: string, handler: (event: any, ctx: import("./session.mjs").Context) => unknown) => void} */
  const on = /** @type {any} */ (session.pi.on);
  /** @type {object[]} */
  const later = [];
  /** Why the handlers are being skipped. It is said once, not at each piece of a reply. */
  let fault = "";
  const wanted = () =>
    session.ctx && !session.over && !worker.overdue && worker.manifest?.events.includes(name);

  /** @param {Promise<any>} reply @param {AbortSignal | undefined} signal */
  async function changes(reply, signal) {
    // A stop must not wait on a blocked loop. The handler still runs when the loop frees up.
    if (worker.unresponsive) return void reply.catch(() => {});
    try {
      const changed = await worker.settle(worker.watch(reply, PATIENCE_MS), signal, AFTER_STOP_MS);
      if (!changed) throw new Error("One was still running after the stop.");
      fault = "";
      return changed;
    } catch (error) {
      worker.unresponsive ||= error instanceof Stalled;
      const why = await worker.explain(error);
      if (session.over || why === fault) return;
      fault = why;
      session.warn(`The ${name} handlers were skipped. ${why}`);
    }
  }

  if (name === "message_update") {
    // Pieces go in batches, so Pi waits for the handlers only at the ends of a block or a message.
    const pieces = new Pieces(worker, changes);
    return on(name, (event, ctx) => {
      if (!wanted()) return;
      pieces.add(event, ctx.signal);
      if (!event.assistantMessageEvent.type.endsWith("_delta")) return worker.hearing;
    });
  }

  on(name, async (event, ctx) => {
    if (!wanted()) return;
    const signal = event.signal ?? ctx.signal;
    const handled = changes(worker.request("event", toWire(event), signal), signal);
    if (name === "input" || name === "before_agent_start") session.preparing = handled;
    const changed = await handled;
    if (!changed || !Object.keys(changed).length) return;
    if (changed.added?.splice(MAX_ADDED_MESSAGES).length) {
      session.warn(`Only the first ${MAX_ADDED_MESSAGES} messages from ${name} were added.`);
    }
    return RESULTS[name]?.(changed, event, later) ?? changed;
  });
  if (name !== "before_agent_start") return;
  for (let n = 0; n < MAX_ADDED_MESSAGES; n++) on(name, () => ({ message: later.shift() }));
}
