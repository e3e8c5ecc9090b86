// Pi draws synchronously and Python answers later. So a component shows the lines that it has,
// asks for the right ones, and is invalidated when they arrive.
import { stripVTControlCharacters } from "node:util";

const BATCH = 32;
const PLAIN_LINES = 5;

/** @type {import("@earendil-works/pi-coding-agent").ThemeColor[]} */
const TOKENS = [
  "accent",
  "border",
  "borderAccent",
  "borderMuted",
  "dim",
  "error",
  "muted",
  "success",
  "text",
  "toolDiffAdded",
  "toolDiffRemoved",
  "toolOutput",
  "toolTitle",
  "warning",
];

/**
 * @typedef {import("@earendil-works/pi-coding-agent").Theme} Theme
 * @typedef {import("@earendil-works/pi-tui").Component} Component
 * @typedef {"aboveEditor" | "belowEditor" | "header" | "footer"} Placement
 * @typedef {object} Slot One place on the screen. It outlives the components that fill it.
 * @property {string} [wanted] What was last asked for.
 * @property {() => object} [item] What it should show now.
 * @property {string[] | null} [lines] The latest answer.
 * @property {() => void} [repaint]
 * @property {unknown} [subject] The arguments or details, if it is a finished, collapsed row.
 */

/** @param {Theme} theme */
export const colours = (theme) => Object.fromEntries(TOKENS.map((t) => [t, theme.getFgAnsi(t)]));

/** @param {any} content */
function textOf(content) {
  if (typeof content === "string") return content;
  return content.flatMap((/** @type {any} */ block) => block.text ?? []).join("\n");
}

export class Painter {
  /** Slots that await lines, oldest first. @type {Set<Slot>} */
  #queue = new Set();
  /** @type {Map<string, Slot>} */
  #widgets = new Map();
  /** The widget that is the header, and the one that is the footer. @type {Map<string, string>} */
  #ends = new Map();
  /** Rows' lines by their subject, for /export, which cannot wait. @type {WeakMap<any, string[]>} */
  #drawn = new WeakMap();
  #draining = false;
  /** @type {Theme | undefined} */
  #theme;

  /** @param {import("./session.mjs").Session} session @param {import("./worker.mjs").Worker} worker */
  constructor(session, worker) {
    this.session = session;
    this.worker = worker;
  }

  /**
   * @param {Slot} slot @param {Theme} theme @param {() => object} item What Python is to draw.
   * @param {(width: number) => string[]} fallback @returns {Component}
   */
  #component(slot, theme, item, fallback) {
    let width = 0;
    /** @type {{from: Slot["lines"], lines: string[]} | undefined} */
    let clipped;
    return {
      invalidate: () => void (width = 0),
      render: (columns) => {
        if (columns !== width) {
          width = columns;
          clipped = undefined;
          this.#want(slot, theme, () => ({ ...item(), width: columns }));
        }
        if (!clipped || clipped.from !== slot.lines) {
          // Stale lines may be too wide, and one such line can crash Pi.
          const { truncateToWidth, visibleWidth } = this.session.library;
          const clip = (/** @type {string} */ line) =>
            visibleWidth(line) > width ? truncateToWidth(line, width, "…") : line;
          const lines = slot.lines ?? this.#drawn.get(slot.subject) ?? fallback(width);
          clipped = { from: slot.lines, lines: lines.map(clip) };
        }
        return clipped.lines;
      },
    };
  }

  /** What shows until Python has drawn. @param {any} content @param {boolean} all */
  #plain(content, all) {
    return (/** @type {number} */ width) => {
      const text = stripVTControlCharacters(textOf(content)).replace(/[^\P{Cc}\n]/gu, " ");
      if (all) return this.session.library.wrapTextWithAnsi(text, width);
      const lines = text.split("\n");
      if (lines.length <= PLAIN_LINES) return lines;
      return [...lines.slice(0, PLAIN_LINES), `... ${lines.length - PLAIN_LINES} more lines`];
    };
  }

  /** @param {{name: string, label: string}} tool */
  rows({ name: tool, label }) {
    /** @type {(context: any, part: string, subject: unknown) => Slot} */
    const slot = (context, part, subject) =>
      Object.assign((context.state[part] ??= {}), { subject, repaint: context.invalidate });
    /** @type {Required<Pick<import("@earendil-works/pi-coding-agent").ToolDefinition, "renderCall" | "renderResult">>} */
    const renderers = {
      renderCall: (args, theme, context) => {
        const streaming = context.isPartial && !context.argsComplete && !context.executionStarted;
        // The arguments may hold secrets, which only Python can tell.
        const title = () => [theme.fg("toolTitle", theme.bold(label))];
        return this.#component(
          slot(context, "call", !streaming && args),
          theme,
          () => ({ kind: "call", tool, args, streaming }),
          title,
        );
      },
      renderResult: ({ content, details }, { expanded }, theme, context) => {
        const item = () => {
          const expandKey = (context.keyText ?? this.session.library.keyText)("app.tools.expand");
          return {
            kind: "result",
            tool,
            text: textOf(content),
            details,
            isError: context.isError,
            expanded,
            expandKey,
          };
        };
        const place = slot(context, "result", !expanded && details);
        return this.#component(place, theme, item, this.#plain(content, expanded));
      },
    };
    return renderers;
  }

  /**
   * @param {"message" | "entry"} kind
   * @returns {(subject: any, options: {expanded: boolean}, theme: Theme) => Component}
   */
  custom(kind) {
    /** @type {WeakMap<object, Slot>} */
    const slots = new WeakMap();
    // These renderers are given no way to invalidate; clearing a status forces a repaint.
    const repaint = () => this.session.ctx?.ui.setStatus("pillion:repaint", undefined);
    return (subject, { expanded }, theme) => {
      const slot = slots.get(subject) ?? { repaint };
      slots.set(subject, slot);
      const item = () => ({ kind, [kind]: subject, expanded });
      const text = subject.content ?? `[${subject.customType}]`;
      return this.#component(slot, theme, item, this.#plain(text, expanded));
    };
  }

  /** @param {string} key @param {Placement} placement */
  widget(key, placement) {
    if (!this.#widgets.has(key)) {
      void this.worker.process.ended.then(() => setImmediate(() => this.#remove(key)));
    }
    // The slot keeps its lines until the new ones arrive, so the widget does not flicker.
    const slot = Object.assign(this.#widgets.get(key) ?? {}, { wanted: undefined });
    this.#widgets.set(key, slot);
    const item = () => ({ kind: "widget", key });
    this.place(key, placement, (tui, theme) => {
      slot.repaint = () => tui.requestRender();
      return this.#component(slot, theme, item, () => []);
    });
  }

  /** Only its own process can draw a widget, and a blank footer would hide Pi's. @param {string} key */
  #remove(key) {
    this.#widgets.delete(key);
    if (!this.session.over) this.place(key, "aboveEditor");
  }

  /**
   * Put a widget in one place, and take it from any other.
   * @param {string} key @param {Placement} placement
   * @param {string[] | ((tui: import("@earendil-works/pi-tui").TUI, theme: Theme) => Component)} [content]
   */
  place(key, placement, content) {
    const { ui } = this.session.ctx;
    const beside = placement === "aboveEditor" || placement === "belowEditor";
    for (const [end, set] of Object.entries({ header: ui.setHeader, footer: ui.setFooter })) {
      if (placement === end && typeof content === "function") {
        this.#ends.set(end, key);
        set(content);
      } else if (this.#ends.get(end) === key) {
        this.#ends.delete(end);
        set(undefined);
      }
    }
    if (beside) ui.setWidget(key, /** @type {any} */ (content), { placement });
    else ui.setWidget(key, undefined);
  }

  /**
   * This runs for every row ahead of Pi's first paint, so it only queues.
   * @param {Slot} slot @param {Theme} theme @param {() => object} item
   */
  #want(slot, theme, item) {
    this.#theme = theme;
    slot.item = item;
    this.#queue.delete(slot);
    this.#queue.add(slot);
    if (this.#draining) return;
    this.#draining = true;
    setImmediate(() =>
      this.#drain()
        .catch(() => {})
        .finally(() => (this.#draining = false)),
    );
  }

  /** The newest slots that do not show what they should. @param {object | undefined} theme */
  #takeChanged(theme) {
    /** @type {Map<Slot, unknown>} */
    const batch = new Map();
    for (const slot of [...this.#queue].reverse()) {
      if (batch.size === BATCH) break;
      this.#queue.delete(slot);
      const item = slot.item?.();
      const wanted = JSON.stringify([item, theme]);
      if (wanted !== slot.wanted) batch.set(slot, item);
      slot.wanted = wanted;
    }
    return batch;
  }

  /**
   * Newest first. A change to a row that is off the screen makes Pi redraw everything, so the
   * first batch is shown at once and the backlog all together.
   */
  async #drain() {
    /** @type {Map<Slot, string[] | null>} */
    const held = new Map();
    for (let first = true; this.#queue.size; first = false) {
      const theme = this.#theme && colours(this.#theme);
      const batch = this.#takeChanged(theme);
      const last = !this.#queue.size;
      const asked = { theme, items: [...batch.values()] };
      const drawn = batch.size && (await this.worker.process.request("draw", asked).catch(() => 0));
      if (this.session.over) return;
      [...batch.keys()].forEach((slot, index) => held.set(slot, drawn?.[index] ?? null));
      if (!first && !last) continue;
      for (const [slot, lines] of held) {
        slot.lines = lines;
        if (lines && slot.subject instanceof Object) this.#drawn.set(slot.subject, lines);
        slot.repaint?.();
      }
      held.clear();
    }
  }
}
