// Start the workers and register what they define. Nothing here may throw: at start-up Pi would
// exit, and after /reload it would carry on unguarded.
import { readFileSync } from "node:fs";
import { basename, isAbsolute, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { audit } from "./audit.mjs";
import { Failures } from "./failures.mjs";
import { guardCalls } from "./guards.mjs";
import { EARLY, messageOf, PythonProcess, within, workerCommand } from "./process.mjs";
import { register } from "./register.mjs";
import { Worker } from "./worker.mjs";

const PROTOCOL = 1;
const FORMAT = 1;
const OLDEST_PI = "0.85.1";
const PLAN_MS = 300_000; // it may have to build an environment
const RUN_MS = 10_000; // Pi does not say when a message starts no run
const OWN_TOOLS = Symbol.for("pillion.ownTools");
const HERE = import.meta.dirname;
const CONFIG = join(HERE, "pillion.json");
const INSTALLED = basename(HERE) !== "shim"; // else `pillion pi` runs it, from within Pillion

/**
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
    if (this.#comingRun) await within(RUN_MS, this.#comingRun);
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

/** @param {API} pi @param {Library} library */
export async function load(pi, library) {
  const session = new Session(pi, library);
  pi.on("session_start", (event, ctx) => session.start(event, ctx));
  pi.on("session_shutdown", (event) => session.stop(event));
  pi.on("agent_start", () => session.onRun());
  guardCalls(session);
  audit(session);
  let sources = [INSTALLED ? CONFIG : "PILLION_PI"];
  try {
    const config = readConfig();
    sources = config.extensions.map(({ source }) => source);
    if (!session.isAtLeast(OLDEST_PI)) {
      throw new Error(`Pi ${library.VERSION} is too old. Update it to ${OLDEST_PI} or later.`);
    }
    await spawnWorkers(session, config);
    await Promise.all(session.workers.map((worker) => worker.load()));
    for (const worker of session.workers) register(session, worker);
  } catch (error) {
    for (const source of sources) session.failures.set(source, messageOf(error));
  }
  session.failures.announce();
}

/** @returns {{python: string | null, extensions: {source: string}[]}} */
function readConfig() {
  // A record that is missing or empty is a fault: it may have named a guard.
  const text = INSTALLED ? readFileSync(CONFIG, "utf8") : process.env.PILLION_PI;
  if (text === undefined) {
    // A terminal that restores its sessions repeats Pi's arguments, but not its environment.
    throw new Error(
      "PILLION_PI, which names it, is not set. Start Pi with `pillion pi -e FILE.py`, and have " +
        "any wrapper around `pi` keep the environment.",
    );
  }
  const config = JSON.parse(text.trim());
  if (config.format !== FORMAT)
    throw new Error("It is from a newer Pillion. Run `pillion update`.");
  return config;
}

/** @param {Session} session @param {ReturnType<typeof readConfig>} config */
async function spawnWorkers(session, { python, extensions }) {
  if (!extensions.length) return;
  const command = workerCommand(python);
  /** @type {PythonProcess | undefined} */
  const early = INSTALLED ? undefined : Reflect.get(globalThis, EARLY);
  if (early) Reflect.deleteProperty(globalThis, EARLY);
  /** @type {PythonProcess | undefined} */
  let planner = early && !early.gone ? early : new PythonProcess(command);
  try {
    const env = early && process.env; // Pi has changed it since
    const asked = planner.request("plan", { protocol: PROTOCOL, base: HERE, extensions, env });
    const plan = await within(PLAN_MS, asked);
    if (!plan) throw new Error("Its environment took too long to build. Run `pillion doctor`.");
    for (const [source, fault] of Object.entries(plan.errors)) session.failures.set(source, fault);
    const { targets } = session.shared;
    for (const group of plan.groups) {
      /** @type {[string, string][]} */
      const all = group.members;
      const members = all.filter(([, target]) => {
        // A module's name means one thing only within an environment.
        const identity = isAbsolute(target) ? target : `${group.command} ${target}`;
        return !targets.has(identity) && targets.add(identity);
      });
      if (!members.length) continue;
      const running = group.command ? undefined : planner;
      session.workers.push(new Worker(session, group.command ?? command, members, running));
      if (running) planner = undefined;
    }
  } finally {
    planner?.kill("had nothing to load");
  }
}
