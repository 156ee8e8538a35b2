/** Local servers that stand in for a provider, or for a network that loses answers. */

import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer, type AddressInfo, type Server, type Socket } from "node:net";
import { json } from "node:stream/consumers";
import type { TestContext } from "node:test";

export async function listen(t: TestContext, server: Server): Promise<string> {
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Returns its URL. */
export async function provider(t: TestContext, answer: (body: unknown) => object): Promise<string> {
  const server = createHttpServer((request, response) => {
    void json(request).then((body) => {
      const text = JSON.stringify(answer(body));
      response.writeHead(200, { "content-type": "application/json" }).end(text);
    });
  });
  return `http://${await listen(t, server)}`;
}

/** Accepts connections and says nothing. */
export function silence(t: TestContext): Promise<string> {
  return listen(t, createServer());
}

/** Relays to the sidecar. After `loseAnswerTo(text)`, it cuts the line when the request with that text is answered. */
export async function relay(t: TestContext, target: string) {
  const HEADERS_FRAME = 1;
  const seen = { bytesDown: 0, cuts: 0, chunksUp: [] as Buffer[], closed: [] as Promise<unknown>[] };
  let trigger: string | undefined;
  const server = createServer((client) => {
    const upstream = connect(Number(target.split(":")[1]), "127.0.0.1");
    let isLosing = false;
    seen.closed.push(new Promise((resolve) => client.on("close", resolve)));
    client.on("data", (chunk) => {
      if (trigger && chunk.includes(trigger)) [isLosing, trigger] = [true, undefined];
      seen.chunksUp.push(chunk);
      upstream.write(chunk);
    });
    upstream.on("data", (chunk) => {
      let answers = false;
      for (let at = 0; isLosing && at + 9 <= chunk.length; at += 9 + chunk.readUIntBE(at, 3)) {
        answers ||= chunk[at + 3] === HEADERS_FRAME;
      }
      seen.bytesDown += chunk.length;
      seen.cuts += Number(answers);
      if (answers) client.destroy();
      else client.write(chunk);
    });
    client.on("close", () => upstream.destroy()).on("error", () => undefined);
    upstream.on("close", () => client.destroy()).on("error", () => undefined);
  });
  return { address: await listen(t, server), seen, loseAnswerTo: (text: string) => (trigger = text) };
}
