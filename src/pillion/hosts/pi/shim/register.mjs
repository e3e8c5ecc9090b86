// Tell Pi of everything in a worker's manifest, now and whenever that changes.
import { actions } from "./actions.mjs";
import { forward } from "./events.mjs";
import { Painter } from "./painter.mjs";
import { Tools } from "./tools.mjs";

/** @param {import("./session.mjs").Session} session @param {import("./worker.mjs").Worker} worker */
export function register(session, worker) {
  const { pi } = session;
  const painter = new Painter(session, worker);
  const tools = new Tools(session, worker, painter);
  /** @type {import("./actions.mjs").CommandContext[]} */
  const commands = [];
  const table = actions(session, tools, painter, commands);
  worker.serve = (method, params, signal) => table[method](...params, signal);

  /** For requests whose failure only the owner can act on. @param {string} method @param {unknown} params */
  const tell = (method, params) =>
    worker.request(method, params).catch(async (error) => {
      if (!session.over) session.warn(await worker.explain(error));
    });

  // No other event may wait for the handlers of pieces, as they may be waiting for that event.
  pi.on("message_end", () => worker.hearing);
  pi.on("model_select", async ({ model: { provider, id } }) => {
    if (worker.ready) worker.process.request("model", { provider, id }).catch(() => {});
  });

  /** @type {Record<string, (name: string, about: any) => void>} */
  const kinds = {
    events: (name) => forward(session, worker, name),
    commands: (name, description) =>
      pi.registerCommand(unique(name, session.commands), {
        description,
        async handler(args, ctx) {
          commands.push(ctx);
          await tell("command", { name, args });
          commands.splice(commands.indexOf(ctx), 1);
          // Replacing the session ends the worker, and so the request, before it is done.
          if (session.over) await session.replacing;
          // Print and JSON modes exit when the command returns, cutting off a run that it began.
          else if (!ctx.hasUI) await session.idle(ctx);
        },
        async getArgumentCompletions(prefix) {
          const offers = await worker.process.request("complete", { name, prefix }).catch(() => []);
          return offers.length
            ? offers.map((/** @type {string} */ value) => ({ value, label: value }))
            : null;
        },
      }),
    shortcuts: (key, description) =>
      pi.registerShortcut(/** @type {any} */ (key), {
        description,
        handler: () => tell("shortcut", key),
      }),
    flags: (name, { description, default: value }) => {
      const type = typeof value === "boolean" ? "boolean" : "string";
      pi.registerFlag(
        name,
        /** @type {any} */ ({ description, type, default: value ?? undefined }),
      );
    },
    channels: (channel) =>
      pi.events.on(channel, (data) => session.over || void tell("deliver", { channel, data })),
    messageTypes: (type) => pi.registerMessageRenderer(type, painter.custom("message")),
    entryTypes: (type) => pi.registerEntryRenderer(type, painter.custom("entry")),
  };

  const registered = new Set();
  worker.onManifest = () => {
    const { manifest } = worker;
    if (!manifest) return;
    for (const [source, names] of Object.entries(manifest.guarded)) {
      // Set-up may add guards, so until it has run, the last good load's still count.
      if (worker.started) session.failures.remember(source, names);
      const earlier = session.failures.recall(source) ?? [];
      for (const name of [...names, ...earlier]) worker.everGuarded.add(name);
    }
    tools.sync();
    for (const [kind, add] of Object.entries(kinds)) {
      const listed = Reflect.get(manifest, kind);
      const entries = Array.isArray(listed) ? listed.map((name) => [name]) : Object.entries(listed);
      for (const [name, about] of entries) {
        if (!registered.has(`${kind} ${name}`)) add(name, about);
        registered.add(`${kind} ${name}`);
      }
    }
  };
  worker.onManifest();
}

/**
 * Pi numbers clashing commands only across extensions, and to Pi we are one.
 * @param {string} name @param {Set<string>} taken
 */
function unique(name, taken) {
  let free = name;
  for (let n = 2; taken.has(free); n++) free = `${name}:${n}`;
  taken.add(free);
  return free;
}
