// What the parts of the shim share for the length of one of Pi's sessions.
import { basename, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { Failures } from "./failures.mjs";
import { messageOf, PROTOCOL, within } from "./process.mjs";

const RUN_MS = 10_000; // Pi does not say when a message starts no run
const OWN_TOOLS = Symbol.for("pillion.ownTools");
export const HERE = import.meta.dirname;
export const INSTALLED = basename(HERE) !== "shim"; // else `pillion pi` runs it, from within Pillion

/**
 * @typedef {import("./worker.mjs").Worker} Worker
 * @typedef {import("@earendil-works/pi-coding-agent").ExtensionAPI} API
 * @typedef {import("@earendil-works/pi-coding-agent").ExtensionContext} Context
 * @typedef {Pick<typeof import("@earendil-works/pi-coding-agent"), "getAgentDir" | "keyText" | "VERSION">
 *   & Pick<typeof import("@earendil-works/pi-tui"), "parseKey" | "truncateToWidth" | "visibleWidth" | "wrapTextWithAnsi">} Library
 * @typedef {object} Shared What the global, project and command-line copies of the shim share.
 * @property {Set<string>} targets
 * @property {Map<string, Worker>} tools Who owns each name.
 * @property {Promise<unknown>} dialogs
 * @property {WeakMap<object, {raw?: unknown, parentToolCallId?: string, judges: Worker[]}>} calls By a call's input.
 * @property {Map<string, {redacted: unknown, unredacted: unknown}>} values Of nested calls.
 */

export class Session {
  /** @type {Worker[]} */
  workers = [];
  /** Set at `session_start`, before any worker may use it. */
  ctx = /** @type {Context} */ (/** @type {unknown} */ (undefined));
  /** @type {object | undefined} */
  startEvent;
  /** Pending while the workers set up. @type {Promise<void> | undefined} */
  starting;
  over = false;
  /** A reload or new session that a command asked for. @type {Promise<unknown> | undefined} */
  replacing;
  /** @type {Set<string>} */
  commands = new Set();
  /** What the model sent, by call id, until Pi has validated it. @type {Map<string, unknown>} */
  sent = new Map();
  /** @type {string[]} */
  #unsaid = [];
  /** A run that a message has asked for, until it starts. @type {Promise<unknown> | undefined} */
  #comingRun;
  onRun = () => {};
  /** The latest call of handlers that come ahead of a run. @type {Promise<unknown> | undefined} */
  preparing;

  /** @param {API} pi @param {Library} library */
  constructor(pi, library) {
    this.pi = pi;
    this.library = library;
    this.modern = this.isAtLeast("1.0.0");
    this.shared = this.#join();
    const wayOut = INSTALLED
      ? `start Pi with --no-extensions, or delete ${HERE}`
      : "start plain `pi`, without it";
    const records = join(library.getAgentDir(), "pillion", "guarded");
    this.failures = new Failures(records, HERE, wayOut, (message) => this.warn(message));
  }

  /**
   * The names that no daemon may have, once this process has had a session. Pi exits if two tools
   * share a name at start-up, so mounted tools wait for the first session to start. Only a later
   * session is drawn before it starts, and needs them sooner.
   * @returns {string[] | undefined}
   */
  get ownTools() {
    return Reflect.get(globalThis, OWN_TOOLS);
  }

  /** @param {string} version */
  isAtLeast(version) {
    return this.library.VERSION.localeCompare(version, "en", { numeric: true }) >= 0;
  }

  /** Find an earlier copy through the event bus, which Pi renews with each reload. @returns {Shared} */
  #join() {
    const channel = `pillion:shared:${PROTOCOL}`;
    /** @type {Shared[]} */
    const found = [];
    this.pi.events.emit(channel, found);
    const fresh = {
      targets: new Set(),
      tools: new Map(),
      dialogs: Promise.resolve(),
      calls: new WeakMap(),
      values: new Map(),
    };
    const shared = found[0] ?? fresh;
    this.pi.events.on(channel, (list) => this.over || /** @type {Shared[]} */ (list).push(shared));
    return shared;
  }

  /** Tell the owner, on stderr if Pi's notices would not reach them. @param {string} message */
  warn(message) {
    if (!this.ctx) return void this.#unsaid.push(message);
    const text = `Pillion: ${stripVTControlCharacters(message)}`;
    if (this.ctx.mode !== "tui") process.stderr.write(`${text}\n`);
    this.ctx.ui.notify(text, "error");
  }

  /** @param {object} event @param {Context} ctx */
  async start(event, ctx) {
    const repeated = this.ctx !== undefined; // older Pi fires it twice for a new session over RPC
    this.ctx = ctx;
    if (repeated) return;
    this.startEvent = event;
    const own = this.ownTools ?? this.pi.getAllTools().map((tool) => tool.name);
    Reflect.set(globalThis, OWN_TOOLS, own);
    for (const message of this.#unsaid.splice(0)) this.warn(message);
    await (this.starting = this.#startWorkers());
  }

  async #startWorkers() {
    for (const worker of this.workers) {
      worker.onManifest();
      await worker.start().catch((error) => this.warn(messageOf(error)));
    }
  }

  /** Wait for any dialog that is open in the terminal, and say whether there was one. */
  async answered() {
    const closed = this.shared.dialogs.then(() => true);
    return this.ctx.mode === "tui" && !(await within(0, closed)) && closed;
  }

  /** Pi is still idle for a while after it has taken a user's message. */
  expectRun() {
    if (!this.ctx.isIdle()) return;
    this.#comingRun ??= new Promise((resolve) => {
      this.onRun = () => resolve((this.#comingRun = undefined));
    });
  }

  /** @param {import("./actions.mjs").CommandContext} ctx */
  async idle(ctx) {
    while (this.#comingRun) {
      const { preparing } = this;
      await preparing;
      await within(RUN_MS, Promise.resolve(this.#comingRun));
      if (preparing === this.preparing) break; // or the time went on handlers, and does not count
    }
    this.onRun();
    await ctx.waitForIdle();
  }

  /** @param {object} event */
  async stop(event) {
    // Workers may still use `ctx` while they shut down, but must not be restarted or reported.
    this.over = true;
    await Promise.all(this.workers.map((worker) => worker.stop(event)));
  }
}
