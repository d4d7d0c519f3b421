// Data that is read again and again while its page is showing.

import { redraw } from "./dom.js";
import { api } from "./session.js";

/** A slow answer lengthens the pause, so that open consoles cannot keep a controller busy. */
const PAUSE_PER_WAIT = 4;
const LONGEST_PAUSE_MS = 30_000;

const running = new Set();

/** `read` is a path of the API, or a function. After a failure, `value` is the last good one. */
export function feed(read, seconds = 2) {
  const state = { value: null, error: null, readAt: null, stop: () => running.delete(turn) };
  let [timer, isOutdated] = [null, false];
  /** Reads again now, or as soon as the read in progress ends. */
  state.refresh = () => {
    isOutdated = true;
    turn();
  };
  async function turn() {
    clearTimeout(timer);
    if (!running.has(turn) || state.isReading || (document.hidden && state.readAt)) return;
    const start = performance.now();
    [state.isReading, isOutdated] = [true, false];
    try {
      const value = await (typeof read === "string" ? api(read) : read());
      Object.assign(state, { value, error: null, readAt: new Date() });
    } catch (error) {
      state.error = error;
    }
    state.isReading = false;
    const earned = Math.min((performance.now() - start) * PAUSE_PER_WAIT, LONGEST_PAUSE_MS);
    timer = setTimeout(turn, isOutdated ? 0 : state.error ? 2000 : Math.max(seconds * 1000, earned));
    redraw();
  }
  running.add(turn);
  turn();
  return state;
}

export function stopFeeds() {
  running.clear();
}

document.addEventListener("visibilitychange", () => running.forEach((turn) => turn()));
