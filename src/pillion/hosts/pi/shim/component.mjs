// `ctx.ui.custom`. Python holds the component's state. We pass it keys, and show what it draws.
import { colours } from "./painter.mjs";

const REDRAW_MS = 50;
const BINDINGS = /** @type {const} */ (["up", "down", "confirm", "cancel"]);
const PASTE = /^\x1b\[200~([^]*)\x1b\[201~$/;

/**
 * @param {import("./session.mjs").Session} session @param {import("./worker.mjs").Worker} worker
 * @param {AbortSignal} signal
 */
export function show({ ctx, library }, worker, signal) {
  return ctx.ui.custom((tui, theme, keybindings, done) => {
    /** @type {string[]} */
    let lines = [];
    let width = tui.terminal.columns;
    let open = true;

    function close() {
      if (open) done(undefined);
      open = false;
    }

    /** @param {string[]} keys */
    async function step(keys) {
      const asked = worker.process.request("step", { keys, width, theme: colours(theme) });
      const drawn = await asked.catch(() => {});
      if (!drawn) return close();
      if (drawn.join("\n") !== lines.join("\n")) tui.requestRender();
      lines = drawn;
    }

    /** A paste is taken as typing, so none of it can pass for Enter or Esc. @param {string} data */
    function keysOf(data) {
      const bound = BINDINGS.find((name) => keybindings.matches(data, `tui.select.${name}`));
      const typed = PASTE.exec(data)?.[1].replace(/\r\n|\p{Cc}/gu, " ") ?? data;
      if (bound || /\p{Cc}/u.test(typed)) return [bound ?? library.parseKey(data) ?? []].flat();
      return [...typed].map((character) => (character === " " ? "space" : character));
    }

    async function redraw() {
      if (open) await step([]);
      if (open) setTimeout(redraw, REDRAW_MS).unref();
    }

    signal.addEventListener("abort", close);
    void redraw();
    return {
      invalidate() {},
      render(columns) {
        width = columns;
        return lines.map((line) => library.truncateToWidth(line, width, "…"));
      },
      handleInput(data) {
        const keys = keysOf(data);
        const stepped = step(keys);
        // A blocked loop must not keep the keyboard.
        if (keys[0] === "cancel") worker.watch(stepped).catch(close);
      },
      dispose() {
        open = false;
        signal.removeEventListener("abort", close);
      },
    };
  });
}
