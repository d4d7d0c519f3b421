// One request to the controller. Addresses are relative, so a proxy may put it under a path.

const TIMEOUT_SECONDS = 15;

class Refusal extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Returns the answer's JSON, or its text. A `body` makes it a POST, unless `method` is given. */
export async function send(url, { token, method, body, seconds = TIMEOUT_SECONDS } = {}) {
  const headers = {};
  if (token) headers.authorization = `Bearer ${token}`;
  if (body) headers["content-type"] = "application/json";
  const signal = AbortSignal.timeout(seconds * 1000);
  let response, answer;
  try {
    response = await fetch(url, {
      method: method ?? (body ? "POST" : "GET"),
      headers,
      body: JSON.stringify(body),
      signal,
    });
    answer = await (response.headers.get("content-type")?.includes("json")
      ? response.json()
      : response.text());
  } catch {
    const cause = signal.aborted ? `did not answer within ${seconds} s` : "cannot be reached";
    throw new Refusal(0, `the controller ${cause}`);
  }
  if (response.ok) return answer;
  throw new Refusal(response.status, answer.message ?? `the controller answered ${response.status}`);
}
