// Signing in with a password or with a token.

import { action } from "../core/action.js";
import { h, redraw } from "../core/dom.js";
import { currentRoute } from "../core/route.js";
import { session, signInByPassword, signInByToken } from "../core/session.js";
import { hasProvider, leaveForProvider } from "../core/sso.js";
import { brand } from "../parts/shell.js";
import { button, failure, field, note, prose, textInput } from "../parts/widgets.js";

/** The host at a gateway that has sent the browser here, if any. */
function destination() {
  const { section, query } = currentRoute();
  return section === "visit" && query.get("url")?.match(/^https:\/\/([\w.-]+)/)?.[1];
}

export function signInPage() {
  let byToken = false;
  const signIn = action(({ target: { elements } }) => {
    session.notice = null;
    leave.clear();
    return byToken
      ? signInByToken(elements.token.value.trim())
      : signInByPassword(elements.user.value.trim(), elements.password.value);
  });
  const provider = action(hasProvider);
  const leave = action(() => {
    session.notice = null;
    signIn.clear();
    return leaveForProvider();
  });
  const secret = (name, props) => textInput({ key: name, name, type: "password", required: true, ...props });
  const credentials = () =>
    byToken
      ? [field("Token", secret("token", { focused: true }), prose("From `selvedge token create`."))]
      : [
          field(
            "User name",
            textInput({ key: "user", name: "user", required: true, autocomplete: "username", focused: true }),
          ),
          field(
            "Password",
            secret("password", { autocomplete: "current-password" }),
            prose(
              "The first admin’s is in `admin.yaml`, in the controller’s data directory, unless one was set.",
            ),
          ),
        ];

  function flip() {
    byToken = !byToken;
    signIn.clear();
  }

  provider.run().then(() => redraw());
  document.title = "Sign in · Selvedge";
  const view = () =>
    h(
      "main.sign-in",
      h(
        "form.card.padded",
        { onsubmit: signIn.run },
        h("h1", brand()),
        destination() && h("p", `to go on to ${destination()}`),
        session.notice && note("warn", prose(session.notice)),
        provider.value && [
          button(".primary", leave, { type: "button", onclick: () => leave.run() }, "Single sign-on"),
          failure(leave.error),
          h("p.or", "or"),
        ],
        credentials(),
        failure(signIn.error),
        button(provider.value ? "" : ".primary", signIn, {}, "Sign in"),
        h("button.plain", { type: "button", onclick: flip }, byToken ? "Use a password" : "Use a token"),
      ),
    );
  return { title: "Sign in", view };
}
