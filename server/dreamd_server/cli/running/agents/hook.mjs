// An extension for pi and a plugin for OpenCode: it sends each model call through a door of `dreamd run`.
// The door is asked for by the call's own URL, so a key goes nowhere that it would not have gone.
import { connect } from "node:net";

const ENDINGS = { "/v1/messages": "anthropic", "/chat/completions": "openai", "/responses": "openai" };
const INSTALLED = Symbol.for("dreamd.hook");

// Asked anew for each call, since the run may have ended. Empty if there is no door.
function doorTo(provider, upstream) {
  return new Promise((resolve) => {
    let answer = "";
    connect(process.env.DREAMD_RUN_SOCKET)
      .on("data", (data) => (answer += data))
      .on("error", () => (answer = ""))
      .on("close", () => resolve(answer))
      .write(JSON.stringify([provider, upstream]) + "\n");
  });
}

async function throughDoor(input, init) {
  const request = input instanceof Request ? input : undefined;
  const url = new URL(request?.url ?? input);
  const ending = Object.keys(ENDINGS).find((ending) => url.pathname.endsWith(ending));
  if (!ending || (init?.method ?? request?.method)?.toUpperCase() !== "POST" || url.username) return input;
  // A signed body must not change, and a door cannot take over a connection that has its own route or certificate.
  const isSigned = new Headers(init?.headers ?? request?.headers).get("authorization")?.startsWith("AWS4-");
  if (isSigned || init?.dispatcher || init?.proxy || init?.tls || init?.unix) return input;
  const door = await doorTo(ENDINGS[ending], url.origin + url.pathname.slice(0, -ending.length));
  if (!door) return input;
  const target = door + ending + url.search;
  return request ? new Request(target, request) : target;
}

export default async function dreamd() {
  if (!globalThis[INSTALLED]) {
    globalThis[INSTALLED] = true;
    const direct = globalThis.fetch;
    const hooked = async (input, init) => direct(await throughDoor(input, init).catch(() => input), init);
    globalThis.fetch = Object.assign(hooked, direct);
  }
  return {};
}
