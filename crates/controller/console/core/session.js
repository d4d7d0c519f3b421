// Who is signed in, and requests in their name. The tokens stay in the tab's own storage.

import { send } from "./http.js";

export const API = "api/v3";
const STORED = "selvedge.tokens";
const tabs = new BroadcastChannel("selvedge.session");

export const session = {
  user: null,
  /** The answer of GET /user/rights. */
  rights: null,
  /** Why the sign-in page is showing, if the user did not ask for it. */
  notice: null,
  onChange() {},
};

let tokens = JSON.parse(sessionStorage.getItem(STORED));
let refreshing = null;

/** A request to the REST API, which renews the session when it has to. */
export async function api(path, options) {
  const used = tokens;
  const attempt = () => send(API + path, { ...options, token: tokens?.accessToken });
  try {
    return await attempt().catch(async (error) => {
      if (error.status !== 401 || !used?.refreshToken) throw error;
      if (tokens === used) await (refreshing ??= refresh().finally(() => (refreshing = null)));
      return attempt();
    });
  } catch (error) {
    if (error.status === 401 && session.user) end("Your session has ended. Sign in again.");
    throw error;
  }
}

/** Carries on after a reload, or with the session of another open tab. */
export async function resume() {
  if (tokens) return begin(tokens).catch((error) => showSignIn(error.status === 401 ? null : error.message));
  tabs.postMessage({ asks: true });
  session.onChange();
}

export async function signInByPassword(email, password) {
  await begin(await send(`${API}/user/login`, { body: { email, password } }));
}

export async function signInByToken(accessToken) {
  if (!/^[!-~]+$/.test(accessToken)) throw new Error("a token is one word, without spaces or accents");
  await begin({ accessToken });
}

export async function signInByProvider(accessToken) {
  await begin({ accessToken, byProvider: true });
}

export function cameByProvider() {
  return tokens?.byProvider === true;
}

/** Grants come and go during a session. Another role starts the page afresh. */
export async function rereadRights() {
  const rights = await api("/user/rights");
  if (rights.user !== session.user) return;
  const before = standing();
  session.rights = rights;
  if (standing() !== before) session.onChange();
}

/** Text that changes with the user, and with any of their roles. */
export function standing() {
  return JSON.stringify([session.user, session.rights?.role, session.rights?.tenants]);
}

/** Returns whether it worked. */
export async function signInByLink(code) {
  try {
    await begin(await send("console/sign-in", { body: { code } }));
    return true;
  } catch (error) {
    session.notice = error.message;
    return false;
  }
}

export async function signOut() {
  const failure = await api("/user/logout", { body: {} }).then(
    () => null,
    (error) => error,
  );
  tabs.postMessage({ signedOut: true });
  end(failure && failure.status !== 401 ? `Signed out of this browser only: ${failure.message}` : null);
}

tabs.onmessage = ({ data }) => {
  if (data.asks && session.user) tabs.postMessage({ tokens });
  if (data.tokens && !session.user) begin(data.tokens).catch((error) => showSignIn(error.message));
  if (data.signedOut && session.user) end(null);
};

async function begin(given) {
  keep(given);
  const rights = await api("/user/rights").catch((error) => {
    if (error.status === 401) keep(null);
    throw error;
  });
  Object.assign(session, { user: rights.user, rights, notice: null });
  session.onChange();
}

async function refresh() {
  const renewed = await send(`${API}/user/refresh`, { body: { refreshToken: tokens.refreshToken } });
  if (tokens) keep(renewed);
}

function end(notice) {
  keep(null);
  showSignIn(notice);
}

function showSignIn(notice) {
  Object.assign(session, {
    user: null,
    rights: null,
    notice: notice ?? (session.user ? null : session.notice),
  });
  session.onChange();
}

function keep(given) {
  tokens = given;
  sessionStorage.setItem(STORED, JSON.stringify(given));
}
