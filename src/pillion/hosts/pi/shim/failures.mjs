// An extension that did not load blocks what it guarded at its last good load.
// That is recorded here, not in Python, because Python itself may be what is missing.
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const FORMAT = 1;

/** Among guarded names, this stands for the person's own commands. "*" is only every tool. */
export const USER_BASH = "!";

/** @param {string[]} names @param {string} tool */
export const covers = (names, tool) =>
  names.includes(tool) || (tool !== USER_BASH && names.includes("*"));

export class Failures {
  /** @type {Map<string, {message: string, guarded: string[], told: boolean}>} */
  #failed = new Map();

  /**
   * @param {string} directory @param {string} base What relative sources are relative to.
   * @param {string} wayOut @param {(message: string) => void} tell
   */
  constructor(directory, base, wayOut, tell) {
    this.directory = directory;
    this.base = base;
    this.wayOut = wayOut;
    this.tell = tell;
  }

  /** @param {string} source @param {string | undefined} fault None if it loaded. */
  set(source, fault) {
    if (!fault) return void this.#failed.delete(source);
    const guarded = this.recall(source) ?? ["*"];
    const what = guarded.join(", ").replace("*", "every tool").replace(USER_BASH, "your `!`");
    const effect = what ? ` Until it loads, ${what} ${guarded[1] ? "are" : "is"} blocked.` : "";
    const which = fault.includes(source) ? "A Python extension" : source;
    const stop = /[.?]$/.test(fault) ? "" : ".";
    const message = `${which} did not load. ${fault}${stop}${effect} Fix it and /reload, or ${this.wayOut}.`;
    this.#failed.set(source, { message, guarded, told: false });
  }

  announce() {
    for (const failure of this.#failed.values()) {
      if (!failure.told) this.tell(failure.message);
      failure.told = true;
    }
  }

  /** Why a tool is blocked, if it is. @param {string} tool */
  blocking(tool) {
    for (const { message, guarded } of this.#failed.values()) {
      if (covers(guarded, tool)) return `Blocked. ${message}`;
    }
  }

  /** @param {string} source @param {string[]} guarded */
  remember(source, guarded) {
    if (this.#failed.has(source) || `${this.recall(source)}` === `${guarded}`) return;
    const file = this.#file(source);
    try {
      mkdirSync(this.directory, { recursive: true });
      writeFileSync(`${file}.${process.pid}`, JSON.stringify({ format: FORMAT, source, guarded }));
      renameSync(`${file}.${process.pid}`, file);
    } catch {} // with no record, a failed load blocks everything
  }

  /** @param {string} source @returns {string[] | undefined} */
  recall(source) {
    try {
      const { format, guarded } = JSON.parse(readFileSync(this.#file(source), "utf8"));
      if (format === FORMAT && Array.isArray(guarded)) return guarded;
    } catch {}
  }

  /** @param {string} source */
  #file(source) {
    const name = source.startsWith(".") ? join(this.base, source) : source;
    return join(this.directory, `${createHash("sha256").update(name).digest("hex")}.json`);
  }
}
