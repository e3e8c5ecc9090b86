// The extensions of one environment, through crashes, hangs and restarts of their process.
import { Gone, messageOf, PythonProcess, within } from "./process.mjs";

const LOAD_MS = 1000 * Number(process.env.PILLION_LOAD_TIMEOUT ?? 30);
const STOP_MS = 5000;
const TICK_MS = 250;
const STOP_GRACE_MS = 1000; // a busy machine must not pass for a blocked loop
/** How long the loop may be silent: while handlers run, and at a question that takes no time. */
export const PATIENCE_MS = 20_000;
const BRIEF_MS = 3000;
const MAX_RESTARTS = 5; // in a minute

/** Python's event loop has stopped answering. */
export class Stalled extends Error {}

/**
 * @typedef {import("./session.mjs").Session} Session
 * @typedef {{definition: any, usable: boolean, prepares: boolean}} ToolEntry
 * @typedef {object} Manifest
 * @property {ToolEntry[]} tools
 * @property {Record<string, string[]>} guarded Tool names by source. "*" is all, "!" is user_bash.
 * @property {number} guardTimeout
 * @property {string[]} events
 * @property {Record<string, string>} commands
 * @property {Record<string, string>} shortcuts
 * @property {string[]} channels
 * @property {string[]} messageTypes
 * @property {string[]} entryTypes
 * @property {Record<string, {default: boolean | string | null, description: string}>} flags
 */

export class Worker {
  /** @type {Manifest | undefined} */
  manifest;
  /** Calls that a crash cut off, so that a repeat can keep its key. @type {object[]} */
  interrupted = [];
  /** @type {Set<string>} */
  everGuarded = new Set();
  /** A stopped call went unanswered, so waiting on Python would hold up the stop. */
  unresponsive = false;
  /** Whether its set-up has run, so that the manifest is whole. */
  started = false;
  /** Set while its set-up is past the deadline. @type {Error | undefined} */
  overdue;
  /** Pending while pieces of a reply are on their way to its handlers. @type {Promise<void> | undefined} */
  hearing;
  /** @type {import("./process.mjs").Serve} */
  serve = () => {};
  onManifest = () => {};
  /** @type {Promise<void> | undefined} */
  #restarting;
  /** @type {number[]} */
  #restarts = [];
  #pingedAt = 0;
  #log = "";

  /**
   * @param {Session} session @param {string[]} command @param {[string, string][]} members
   * @param {PythonProcess} [running]
   */
  constructor(session, command, members, running) {
    this.session = session;
    this.command = command;
    this.members = members;
    this.process = running ?? new PythonProcess(command);
  }

  /** Import the extensions. It never throws: a failure blocks what the extension guarded. */
  async load() {
    const python = this.process;
    python.serve = (method, params, signal) => {
      if (method === "manifest") return this.#adopt(params[0]);
      return this.serve(method, params, signal);
    };
    try {
      const limit = LOAD_MS * this.members.length + 10_000;
      const loaded = await within(limit, python.request("load", this.members));
      if (!loaded) python.kill("did not finish loading");
      if (python.gone) throw python.gone;
      this.#log = loaded.log ? ` See ${loaded.log}.` : "";
      for (const [source] of this.members) this.session.failures.set(source, loaded.failed[source]);
      this.#adopt(loaded.manifest);
      if (this.session.ownTools) await python.request("recall", this.session.ownTools);
      // A later tick never comes if it ended because Pi is exiting.
      void python.ended.then((gone) => setImmediate(() => this.#lost(gone)));
    } catch (error) {
      python.kill("could not load");
      for (const [source] of this.members) this.session.failures.set(source, messageOf(error));
    }
  }

  /** Background work, such as a link to a room, must not wait for the next call. @param {Gone} gone */
  #lost(gone) {
    if (this.session.over) return;
    this.session.warn(`${gone.message} Its state was lost.${this.#log}`);
    if (this.started) this.revive().catch(() => {}); // the next use reports why not
  }

  /** @param {Manifest} manifest */
  #adopt(manifest) {
    if (this.session.over) return;
    this.manifest = manifest;
    this.onManifest();
  }

  /** A set-up that is slow goes on, but Pi stops waiting for it. */
  async start() {
    if (this.process.gone || !this.manifest) return;
    const setUp = this.#setUp();
    do {
      if (await within(LOAD_MS, setUp)) return;
    } while (await this.session.answered());
    this.overdue = new Error(
      `A lifespan or session_start handler of ${this.name} is still running after ` +
        `${LOAD_MS / 1000} s. Until it ends, the tools there fail and the guards block. ` +
        "Wait, or fix it and /reload.",
    );
    this.session.warn(this.overdue.message);
    void setUp.catch(() => {}).then(() => (this.overdue = undefined));
  }

  get name() {
    return [...new Set(this.members.map(([source]) => source))].join(" or ");
  }

  async #setUp() {
    const { pi, ctx, startEvent } = this.session;
    const flags = Object.keys(this.manifest?.flags ?? {}).map((name) => [name, pi.getFlag(name)]);
    await this.process.request("start", {
      event: startEvent,
      cwd: ctx.cwd,
      mode: ctx.mode,
      hasUI: ctx.hasUI,
      sessionId: ctx.sessionManager.getSessionId(),
      sessionFile: ctx.sessionManager.getSessionFile(),
      model: ctx.model && { provider: ctx.model.provider, id: ctx.model.id },
      flags: Object.fromEntries(flags),
      interrupted: this.interrupted,
    });
    this.started = true;
    if (!this.session.over) this.onManifest();
    return true;
  }

  /** @param {object} event */
  async stop(event) {
    const stopping = this.watch(this.process.request("stop", event), 1000).catch(() => {});
    await within(STOP_MS, stopping);
    await this.process.close();
  }

  get ready() {
    return !this.process.gone && !this.#restarting && !this.overdue;
  }

  /** Start the process again if it has died. Nothing that it was doing is retried. */
  async revive() {
    if (this.process.gone) {
      this.#restarting ??= this.#restart().finally(() => (this.#restarting = undefined));
    }
    await this.#restarting;
    if (this.overdue) throw this.overdue;
  }

  async #restart() {
    const { gone } = this.process;
    this.#restarts = this.#restarts.filter((time) => Date.now() - time < 60_000);
    if (this.session.over || this.#restarts.push(Date.now()) > MAX_RESTARTS) {
      this.#restarts.pop();
      throw new Error(
        `${gone?.message} It keeps failing; fix the cause, then /reload.${this.#log}`,
      );
    }
    this.process = new PythonProcess(this.command);
    this.started = false;
    await this.load();
    this.session.failures.announce();
    await this.start();
    if (this.process.gone) throw this.process.gone;
  }

  /** @param {string} method @param {unknown} [params] @param {AbortSignal} [signal] */
  async request(method, params, signal) {
    if (!this.ready) await this.revive();
    return this.process.request(method, params, signal);
  }

  /**
   * Wait as long as Python's loop goes on answering, however slow the reply or the person is.
   * @template T @param {Promise<T>} reply @param {number} patience ms @returns {Promise<T>}
   */
  watch(reply, patience = BRIEF_MS) {
    return new Promise((resolve, reject) => {
      const timer = setInterval(() => {
        if (this.ping() <= patience) return;
        clearInterval(timer);
        reject(new Stalled());
      }, TICK_MS);
      reply.then(resolve, reject).finally(() => clearInterval(timer));
    });
  }

  /**
   * The reply, or undefined if Python does not give one within `grace` ms of a stop.
   * @template T @param {Promise<T>} reply @param {AbortSignal} [signal] @returns {Promise<T | undefined>}
   */
  settle(reply, signal, grace = STOP_GRACE_MS) {
    return new Promise((resolve, reject) => {
      const stopped = async () => {
        if (await within(grace, reply).catch(() => true)) return;
        this.unresponsive = true;
        this.ping();
        resolve(undefined);
      };
      if (signal?.aborted) void stopped();
      else signal?.addEventListener("abort", stopped);
      reply.then(resolve, reject).finally(() => signal?.removeEventListener("abort", stopped));
    });
  }

  /** Ask for a sign of life, and say for how many ms one has been owed. */
  ping() {
    if (this.#pingedAt) return performance.now() - this.#pingedAt;
    if (!this.ready) return 0;
    this.#pingedAt = performance.now();
    const answered = () => {
      this.#pingedAt = 0;
      this.unresponsive = false;
    };
    this.process.request("ping").then(answered, answered);
    return 0;
  }

  /** Why a request failed, naming the function if one is blocking the loop. @param {unknown} error */
  async explain(error) {
    if (error instanceof Gone) return `${error.message}${this.#log}`;
    if (!(error instanceof Stalled)) return messageOf(error);
    const where = await within(BRIEF_MS, this.process.request("where")).catch(() => {});
    return `The Python worker is stuck${where ? ` in ${where}` : ""}.`;
  }
}
