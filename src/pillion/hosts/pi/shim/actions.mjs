// What Python may ask of Pi: the other half of `ctx`.
import { once } from "node:events";
import { show } from "./component.mjs";
import { colours } from "./painter.mjs";

/**
 * @typedef {import("./session.mjs").Session} Session
 * @typedef {import("@earendil-works/pi-coding-agent").ExtensionCommandContext} CommandContext
 * @typedef {Record<string, (...params: any[]) => unknown>} Actions Each gets an AbortSignal last.
 */

/**
 * @param {Session} session @param {import("./tools.mjs").Tools} tools
 * @param {import("./painter.mjs").Painter} painter @param {CommandContext[]} commands Those running.
 * @returns {Actions}
 */
export function actions(session, tools, painter, commands) {
  const { pi, shared } = session;
  const ui = () => session.ctx.ui;
  const history = () => session.ctx.sessionManager;

  /** One at a time, across workers: older Pi drops a dialog that a second one covers. */
  const dialog = (
    /** @type {AbortSignal} */ signal,
    /** @type {() => Promise<unknown>} */ open,
  ) => {
    const shown = shared.dialogs.then(() => (signal.aborted ? undefined : open()));
    // Pi's editor cannot be closed, so one that is given up on must not keep its turn.
    const ahead = shared.dialogs;
    const givenUp = once(signal, "abort").then(() => ahead);
    shared.dialogs = Promise.race([shown.catch(() => {}), givenUp]);
    return shown;
  };
  const command = (/** @type {string} */ method) => {
    const ctx = commands.at(-1);
    if (!ctx) throw new Error(`ctx.${method} is possible only in a command.`);
    return ctx;
  };
  const ofType = (/** @type {any[]} */ entries, /** @type {string | null} */ type) => {
    return type === null ? entries : entries.filter((entry) => entry.customType === type);
  };

  return {
    warn: (message) => session.warn(message),
    update: (ticket, partial) => tools.update(ticket, partial),

    select: (title, options, signal) =>
      dialog(signal, () => ui().select(title, options, { signal })),
    confirm: async (title, text, signal) =>
      (await dialog(signal, () => ui().confirm(title, text, { signal }))) === true,
    input: (title, hint, signal) => dialog(signal, () => ui().input(title, hint, { signal })),
    editor: (title, text, signal) => dialog(signal, () => ui().editor(title, text)),
    custom: (signal) => dialog(signal, () => show(session, painter.worker, signal)),

    notify: (message, level) => ui().notify(message, level),
    theme: () => (session.ctx.mode === "tui" ? colours(ui().theme) : null),
    setStatus: (key, text) => ui().setStatus(key, text ?? undefined),
    setWidget: (key, lines, placement) => painter.place(key, placement, lines ?? undefined),
    drawWidget: (key, placement) => painter.widget(key, placement),
    setTitle: (title) => ui().setTitle(title),
    getCommands: () => pi.getCommands(),
    getEditorText: () => ui().getEditorText(),
    setEditorText: (text) => ui().setEditorText(text),

    getAllTools: () =>
      pi
        .getAllTools()
        .map(({ name, description, parameters, exposure, annotations, namespace }) => {
          return {
            name,
            description,
            parameters,
            exposure,
            annotations,
            namespace: namespace?.name,
          };
        }),
    getActiveTools: () => pi.getActiveTools(),
    setActiveTools: (names) => tools.setActive(names),
    executeTool: (parent, name, input, watch, signal) =>
      tools.nest(parent, name, input, watch, signal),
    publish: (channel, data) => pi.events.emit(channel, data),

    appendEntry: (type, data) => pi.appendEntry(type, data),
    getEntries: (type) => ofType(history().getEntries(), type),
    getBranch: (type) => ofType(history().getBranch(), type),
    getLeafEntry: () => history().getLeafEntry(),
    getSessionName: () => pi.getSessionName(),
    setSessionName: (name) => pi.setSessionName(name),
    setLabel: (id, label) => pi.setLabel(id, label ?? undefined),
    isProjectTrusted: () => session.ctx.isProjectTrusted(),

    sendMessage: (message, deliverAs, wake) =>
      pi.sendMessage(message, { deliverAs, triggerTurn: wake ?? undefined }),
    sendUserMessage: (content, deliverAs) => {
      session.expectRun();
      pi.sendUserMessage(content, { deliverAs });
    },
    isIdle: () => session.ctx.isIdle(),
    hasPendingMessages: () => session.ctx.hasPendingMessages(),
    getContextUsage: () => session.ctx.getContextUsage(),
    abort: () => session.ctx.abort(),
    compact: (instructions) =>
      session.ctx.compact({ customInstructions: instructions ?? undefined }),
    shutdown: () => session.ctx.shutdown(),
    getSystemPrompt: () => session.ctx.getSystemPrompt(),
    getThinkingLevel: () => pi.getThinkingLevel(),
    setThinkingLevel: (level) => pi.setThinkingLevel(level),
    hasModel: (provider, id) => {
      const model = session.ctx.modelRegistry.find(provider, id);
      return model !== undefined && session.ctx.modelRegistry.hasConfiguredAuth(model);
    },
    setModel: (provider, id) => {
      const model = session.ctx.modelRegistry.find(provider, id);
      return model ? pi.setModel(model) : false;
    },
    complete: (provider, id, context, level, signal) => {
      const registry = session.ctx.modelRegistry;
      const model = registry.find(provider, id);
      if (!model) throw new Error(`Pi has no model ${provider}/${id}.`);
      if (!registry.streamSimple) return registry.complete(model, context, { signal });
      const reasoning = level === "off" ? undefined : level;
      return registry.streamSimple(model, context, { signal, reasoning }).result();
    },

    waitForIdle: () => session.idle(command("wait_for_idle")),
    newSession: async (prompt, draft) => {
      const replacing = command("new_session").newSession({
        parentSession: prompt || draft ? history().getSessionFile() : undefined,
        async withSession(fresh) {
          if (draft) fresh.ui.setEditorText(draft);
          if (prompt) await fresh.sendUserMessage(prompt, { deliverAs: "followUp" });
        },
      });
      session.replacing = replacing;
      return !(await replacing).cancelled;
    },
    reload: () => (session.replacing = command("reload").reload()),
  };
}
