// Single sign-on: the way to the identity provider, and back.

import { send } from "./http.js";
import { consoleUrl } from "./route.js";
import { API, session, signInByProvider } from "./session.js";

const STORED = "selvedge.sso";

export async function hasProvider() {
  return (await send(`${API}/sso`)).enabled;
}

export async function leaveForProvider() {
  const { url, ticket } = await send(`${API}/sso/begin`, { body: { redirectUri: consoleUrl() } });
  sessionStorage.setItem(STORED, JSON.stringify({ ticket, page: location.hash }));
  location.assign(url);
}

/** Returns whether the address held the provider's answer, and that signed the user in. */
export async function takeProvidersAnswer() {
  const query = location.search.slice(1);
  if (!["state", "code", "error"].some((name) => new URLSearchParams(query).has(name))) return false;
  const begun = JSON.parse(sessionStorage.getItem(STORED));
  sessionStorage.removeItem(STORED);
  history.replaceState(null, "", consoleUrl() + (begun?.page || "#/"));
  try {
    if (!begun) throw new Error("this tab did not begin that sign-in; begin again");
    const { token } = await send(`${API}/sso/finish`, { body: { ticket: begun.ticket, query } });
    await signInByProvider(token);
    return true;
  } catch (error) {
    session.notice = error.message;
    return false;
  }
}
