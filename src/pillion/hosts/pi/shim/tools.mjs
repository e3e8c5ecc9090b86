// Python tools as Pi's tools.
import { forPi, isObject, prepare, restore, Shape } from "./arguments.mjs";
import { Gone, messageOf } from "./process.mjs";
import { PATIENCE_MS } from "./worker.mjs";

/**
 * @typedef {import("./session.mjs").Session} Session
 * @typedef {import("./worker.mjs").Worker} Worker
 * @typedef {import("./painter.mjs").Painter} Painter
 * @typedef {import("@earendil-works/pi-coding-agent").ExtensionToolContext} ToolContext
 */

const SAID = Symbol("the content as Python gave it");
const QUOTED_ARGUMENTS = /\s*Received arguments:[^]*/;

/** @param {string} text */
const failed = (text) => ({
  content: [{ type: "text", text }],
  details: {},
  isError: true,
});

export class Tools {
  /** @type {Map<number, {id: string, ctx: ToolContext, onUpdate?: (partial: any) => void}>} */
  #running = new Map();
  /** Each registered tool's definition, as JSON. @type {Map<string, string>} */
  #registered = new Map();
  /** Tools that cannot be used just now, and whether each is to be active once it can. */
  #withheld = new Map();
  /** @type {Set<string>} */
  #settled = new Set();
  /** @type {Set<string>} */
  #refused = new Set();
  /** The inputs of calls that failed. */
  #failed = new WeakSet();
  /** The tools that have a `prepare` function. @type {Set<string>} */
  #preparing = new Set();
  /** What that made of the model's arguments. @type {WeakMap<any, unknown>} */
  #prepared = new WeakMap();
  #tickets = 0;

  /** @param {Session} session @param {Worker} worker @param {Painter} painter */
  constructor(session, worker, painter) {
    this.session = session;
    this.worker = worker;
    this.painter = painter;
    const { pi } = session;
    pi.on("tool_execution_start", (event, ctx) => this.#prepare(event, ctx.signal));
    pi.on("tool_execution_end", (event) => this.#replaceRefusal(event));
    pi.on("message_end", (event) => this.#redactNested(event.message));
    if (session.modern) return;
    // Older Pi ignores a returned isError.
    pi.on("tool_result", ({ input }) => (this.#failed.has(input) ? { isError: true } : undefined));
    // It also keeps a structured value beside content that a handler has replaced.
    pi.on("tool_execution_end", ({ result }) => {
      const replaced = result[SAID] && result[SAID] !== JSON.stringify(result.content);
      if (replaced) delete result.structuredContent;
    });
  }

  /** Register what is new, and bring the active set into line. Other tools are left alone. */
  sync() {
    const { pi, ctx } = this.session;
    const tools = (this.worker.manifest?.tools ?? []).filter((t) => this.#claim(t.definition.name));
    for (const { definition, prepares } of tools) {
      if (prepares) this.#preparing.add(definition.name);
      const json = JSON.stringify(definition);
      if (this.#registered.get(definition.name) === json) continue;
      this.#registered.set(definition.name, json);
      pi.registerTool(this.#define(definition));
    }
    if (!ctx) return; // the active set can be changed only once the session has started
    let active = new Set(pi.getActiveTools());
    const before = `${[...active]}`;
    const usable = new Set(tools.filter((t) => t.usable).map((t) => t.definition.name));
    if (!this.session.modern) this.#settleDefaults(tools, active);
    for (const name of this.#registered.keys()) {
      if (!usable.has(name)) {
        this.#withheld.set(name, active.delete(name) || this.#withheld.get(name));
      } else if (this.#withheld.has(name)) {
        if (this.#withheld.get(name)) active = this.#putBack(name, [...active]);
        this.#withheld.delete(name);
      }
    }
    if (before !== `${[...active]}`) pi.setActiveTools([...active]);
  }

  /**
   * In its old place, or the provider would have to read the whole prompt again.
   * @param {string} name @param {string[]} active
   */
  #putBack(name, active) {
    const all = this.session.pi.getAllTools().map((tool) => tool.name);
    const later = new Set(all.slice(all.indexOf(name) + 1));
    const place = active.findLastIndex((other) => !later.has(other)) + 1;
    return new Set(active.toSpliced(place, 0, name));
  }

  /** Pi would let a second worker's tool replace the first's, or exit. @param {string} name */
  #claim(name) {
    const { tools } = this.session.shared;
    const owner = tools.get(name) ?? this.worker;
    tools.set(name, owner);
    if (owner === this.worker) return true;
    const [first, second] = [owner.name, this.worker.name];
    if (!this.#refused.has(name)) {
      this.session.warn(
        `The tool ${name} of ${second} is left out, as ${first} has one too. Rename one.`,
      );
    }
    this.#refused.add(name);
    return false;
  }

  /**
   * Older Pi activates every tool. Those that it would otherwise have no way to reach stay so.
   * @param {import("./worker.mjs").ToolEntry[]} tools @param {Set<string>} active
   */
  #settleDefaults(tools, active) {
    for (const { name, exposure, defaultActive } of tools.map((tool) => tool.definition)) {
      const reachable = exposure === "direct" || exposure === "model-only";
      if (!this.#settled.has(name) && reachable && !defaultActive) active.delete(name);
      this.#settled.add(name);
    }
  }

  /** @param {string[]} names */
  setActive(names) {
    for (const name of this.#withheld.keys()) {
      if (names.includes(name)) this.#withheld.set(name, true);
    }
    this.session.pi.setActiveTools(names.filter((name) => !this.#withheld.has(name)));
  }

  /** @param {any} definition @returns {import("@earendil-works/pi-coding-agent").ToolDefinition} */
  #define(definition) {
    const { name, parameters } = definition;
    const shape = new Shape([parameters]);
    return {
      ...definition,
      parameters: forPi(parameters),
      prepareArguments: (args) => prepare(this.#prepared.get(args) ?? args, shape),
      execute: async (id, input, signal, onUpdate, ctx) => {
        const result = await this.#execute(name, id, input, signal, onUpdate, ctx);
        if (result.isError) this.#failed.add(/** @type {object} */ (input));
        return this.session.modern ? result : { ...result, [SAID]: JSON.stringify(result.content) };
      },
      ...this.painter.rows(definition),
    };
  }

  /**
   * Pi's `prepareArguments` cannot wait for Python, but this event, just ahead of it, can.
   * @param {import("@earendil-works/pi-coding-agent").ToolExecutionStartEvent} event
   * @param {AbortSignal | undefined} signal
   */
  async #prepare({ toolName, toolCallId, args }, signal) {
    if (!this.#preparing.has(toolName) || !isObject(args)) return;
    const { worker, session } = this;
    const asked = worker.watch(worker.request("prepare", { toolName, input: args }), PATIENCE_MS);
    const prepared = await worker.settle(asked, signal).catch(() => {});
    if (!prepared) return; // the arguments are judged as they came
    this.#prepared.set(args, prepared);
    session.sent.set(toolCallId, prepared);
  }

  /**
   * @param {string} toolName @param {string} toolCallId @param {any} input
   * @param {AbortSignal | undefined} signal @param {any} onUpdate @param {ToolContext} ctx
   */
  async #execute(toolName, toolCallId, input, signal, onUpdate, ctx) {
    const { worker, session } = this;
    const { raw, parentToolCallId } = session.shared.calls.get(input) ?? {};
    const ticket = ++this.#tickets;
    const turn = ctx.sessionManager.getLeafId() ?? "";
    const call = {
      toolName,
      toolCallId,
      parentToolCallId,
      input: restore(raw, input),
      turn,
      ticket,
    };
    try {
      if (!worker.ready) await worker.revive();
    } catch (error) {
      return failed(`worker-unavailable: ${toolName} did not run. ${messageOf(error)}`);
    }
    this.#running.set(ticket, { id: toolCallId, ctx, onUpdate });
    try {
      const reply = await worker.settle(worker.process.request("tool", call, signal), signal);
      if (!reply) return failed(`cancelled: ${toolName} was stopped. It may still be running.`);
      const { unredacted, ...result } = reply;
      if (unredacted != null) {
        session.shared.values.set(toolCallId, { redacted: result.structuredContent, unredacted });
      }
      return result;
    } catch (error) {
      if (error instanceof Gone) worker.interrupted.push(call);
      const advice =
        "Its outcome is unknown: check whether it took effect before calling it again.";
      return failed(
        `worker-failed: ${toolName} gave no result. ${await worker.explain(error)} ${advice}`,
      );
    } finally {
      this.#running.delete(ticket);
    }
  }

  /** @param {number} ticket @param {unknown} partial */
  update(ticket, partial) {
    this.#running.get(ticket)?.onUpdate?.(partial);
  }

  /**
   * @param {string} parent @param {string} name @param {unknown} input
   * @param {number} watch Where to send progress, or 0. @param {AbortSignal} signal
   */
  async nest(parent, name, input, watch, signal) {
    const { library, shared } = this.session;
    const ctx = [...this.#running.values()].find(({ id }) => id === parent)?.ctx;
    if (!ctx) throw new Error("ctx.execute_tool was called after its tool had ended.");
    if (!ctx.executeTool) {
      // A call made in Python instead would skip other extensions' guards.
      throw new Error(`ctx.execute_tool is not possible in Pi ${library.VERSION}. Update Pi.`);
    }
    const { toolCall, result, isError } = await ctx.executeTool(name, input, {
      signal,
      onUpdate: (partial) => {
        if (watch) this.worker.process.request("progress", { watch, partial }).catch(() => {});
      },
    });
    const kept = shared.values.get(toolCall.id);
    shared.values.delete(toolCall.id);
    const untouched = kept && kept.redacted === result.structuredContent;
    return { ...result, isError, unredacted: untouched ? kept.unredacted : undefined };
  }

  /**
   * Pi's refusal of bad arguments quotes them all, secrets included, and fires no `tool_result`.
   * This event holds the very object that Pi goes on to show and store.
   * @param {import("@earendil-works/pi-coding-agent").ToolExecutionEndEvent} event
   */
  async #replaceRefusal({ toolName, toolCallId, result }) {
    const { sent } = this.session;
    if (!this.#registered.has(toolName) || !sent.has(toolCallId)) return;
    const text = result.content[0]?.text ?? "";
    if (!QUOTED_ARGUMENTS.test(text)) return;
    result.content = [{ type: "text", text: text.replace(QUOTED_ARGUMENTS, "") }];
    const call = { toolName, toolCallId, input: sent.get(toolCallId) };
    const ours = await this.worker.watch(this.worker.request("explain", call)).catch(() => {});
    if (ours) Object.assign(result, { content: ours.content, details: ours.details });
  }

  /** @param {any} message */
  async #redactNested(message) {
    /** @type {{name: string, arguments?: unknown, error?: string}[] | undefined} */
    const records = message.nestedCalls?.calls;
    if (!records) return;
    const names = [message.toolName, ...records.map((record) => record.name)];
    if (!names.some((name) => this.#registered.has(name))) return;
    for (const record of records) record.error &&= record.error.replace(QUOTED_ARGUMENTS, "");
    const bare = () => records.map(({ arguments: _, error, ...rest }) => rest);
    message.nestedCalls.calls = await this.worker
      .watch(this.worker.process.request("redact", records))
      .catch(bare);
  }
}
