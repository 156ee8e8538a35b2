import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Client, DeadlineExceededError, UnauthenticatedError, UnavailableError } from "dreamd-client";
import { Sidecar } from "./sidecar.js";
import { relay, silence } from "./stand-ins.js";

const hi = { role: "user", content: "Hi" };
const sidecar = new Sidecar();
const file = (name: string) => join(sidecar.folder, name);
after(() => sidecar.remove());

test("calls and a watch ride out a restart on a Unix socket", async (t) => {
  sidecar.address = `unix:${file("socket")}`;
  t.after(() => sidecar.stop());
  const client = new Client({ address: (await sidecar.start()).address, retryMs: 60_000, timeoutMs: 60_000 });
  const session = client.session("chat");
  await session.append(hi);
  const events = session.watch();
  assert.equal((await events.next()).value?.lastSequence, 1);

  await sidecar.stop();
  await assert.rejects(new Client({ address: sidecar.address, retryMs: 0 }).session("chat").info(), {
    name: "UnavailableError",
    message: /is `dreamd serve` running/,
  });
  const [context] = await Promise.all([session.append(hi), sidecar.start()]);
  assert.deepEqual(context.messages, [hi, hi]);
  assert.equal((await events.next()).value?.lastSequence, 2);

  const waiting = events.next();
  client.close();
  await assert.rejects(waiting, /the client is closed/);
  await assert.rejects(session.info(), /the client is closed/);
});

test("a request too large for gRPC is invalid input, not a full store", async (t) => {
  sidecar.address = "127.0.0.1:0";
  t.after(() => sidecar.stop());
  const client = new Client((await sidecar.start()).address);
  await assert.rejects(client.search("x".repeat(129 << 20)), {
    name: "InvalidInputError",
    message: /the request is too large/,
  });
});

test("a client that is dropped without close gives up its socket", { timeout: 60_000 }, async (t) => {
  sidecar.address = "127.0.0.1:0";
  t.after(() => sidecar.stop());
  const { address, seen } = await relay(t, (await sidecar.start()).address);
  const kept = new Client(address).session("kept");
  await Promise.all(Array.from({ length: 20 }, () => new Client(address).session("dropped").append(hi)));
  await kept.append(hi);
  setFlagsFromString("--expose-gc");
  const collectGarbage = runInNewContext("gc") as () => void;
  const closed = Promise.all(seen.closed.slice(0, 20)).then(() => true);
  while (!t.signal.aborted && !(await Promise.race([closed, setImmediate(false)]))) collectGarbage();
  assert.equal((await kept.append(hi)).lastSequence, 2);
  assert.equal(seen.closed.length, 21);
});

test("a token and mutual TLS are taken from the variables", async (t) => {
  const [cert, key] = [file("cert.pem"), file("key.pem")];
  const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost";
  const names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"];
  execFileSync("openssl", [...request.split(" "), ...names, "-out", cert, "-keyout", key], { stdio: "ignore" });
  writeFileSync(file("token"), "\ufeffa-token-of-some-length\r\n");
  sidecar.address = "127.0.0.1:0";
  await sidecar.start(
    "--token",
    "a-token-of-some-length",
    "--tls-cert",
    cert,
    "--tls-key",
    key,
    "--tls-client-ca",
    cert,
  );
  const variables = {
    DREAMD_ADDRESS: sidecar.address,
    DREAMD_TOKEN_FILE: file("token"),
    DREAMD_TLS_CA: cert,
    DREAMD_TLS_CLIENT_CERT: cert,
    DREAMD_TLS_CLIENT_KEY: key,
    http_proxy: `http://${await silence(t)}`,
    no_proxy: "",
  };
  const before = process.env;
  process.env = { ...before, ...variables };
  t.after(() => (process.env = before));

  assert.deepEqual((await new Client().session("secure").append(hi)).messages, [hi]);
  await assert.rejects(new Client({ token: "wrong" }).session("secure").info(), UnauthenticatedError);
  const anonymous = new Client({ tlsClientCert: "", tlsClientKey: "", retryMs: 0 });
  await assert.rejects(anonymous.session("secure").info(), UnavailableError);
});

test("a call that gets no answer ends at its deadline or its signal", async (t) => {
  const client = new Client(await silence(t));
  t.after(() => {
    client.close();
  });
  const session = client.session("chat");
  await assert.rejects(session.append(hi, { timeoutMs: 50 }), DeadlineExceededError);
  const controller = new AbortController();
  const { signal } = controller;
  const calls = [
    session.append(hi, { signal }),
    session.watch({ signal }).next(),
    client.importLines(["{}"], { signal }),
  ];
  controller.abort(new RangeError("enough"));
  await Promise.all(calls.map((call) => assert.rejects(call, RangeError)));
});

test("a call that waits for its turn ends at its own deadline or signal", async (t) => {
  const client = new Client(await silence(t));
  const session = client.session("chat");
  const ahead = Array.from({ length: 300 }, () => assert.rejects(session.append(hi), /the client is closed/));
  await assert.rejects(session.append(hi, { timeoutMs: 50 }), DeadlineExceededError);
  const controller = new AbortController();
  const waiting = session.append(hi, { signal: controller.signal });
  controller.abort(new RangeError("enough"));
  await assert.rejects(waiting, RangeError);
  client.close();
  await Promise.all(ahead);
});

test("a bad setting is named", () => {
  writeFileSync(file("empty"), "\n");
  for (const [options, message] of [
    [{ address: "http://127.0.0.1:1" }, /must be HOST:PORT/],
    [{ tokenFile: file("absent") }, /cannot read the token file .*ENOENT/],
    [{ tokenFile: file("empty") }, /is empty/],
    [{ token: "two\nlines" }, /printable ASCII/],
    [{ tlsCa: file("empty") }, /not a PEM file/],
    [{ tlsClientKey: file("empty") }, /needs both/],
    [{ timeoutMs: 0 }, /above 0/],
  ] as const) {
    assert.throws(() => new Client(options), { name: "InvalidInputError", message });
  }
});
