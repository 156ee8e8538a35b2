/** Where the sidecar is, and how to prove who is calling. */

import { readFileSync } from "node:fs";
import { credentials, Metadata, type ChannelCredentials } from "@grpc/grpc-js";
import { InvalidInputError } from "./errors.js";

/** The strings default to the `DREAMD_*` variables of the same names; `""` turns one off. */
export interface ClientOptions {
  /** `HOST:PORT` or `unix:PATH`. Default `127.0.0.1:50051`. */
  address?: string;
  token?: string;
  tokenFile?: string;
  /** The path of a PEM file. It turns TLS on. */
  tlsCa?: string;
  tlsClientCert?: string;
  tlsClientKey?: string;
  /** The deadline of a request, retries included. Default 30,000. */
  timeoutMs?: number;
  /** How long an outage is ridden out. Default 15,000. */
  retryMs?: number;
}

function read(path: string, what: string): Buffer {
  try {
    return readFileSync(path);
  } catch (cause) {
    throw new InvalidInputError(`cannot read the ${what} ${path}: ${String((cause as { code?: string }).code)}`);
  }
}

export function addressOf({ address = process.env.DREAMD_ADDRESS }: ClientOptions): string {
  if (address && /^https?:\/\//.test(address)) {
    throw new InvalidInputError("the address is a URL, but must be HOST:PORT or unix:PATH");
  }
  return address || "127.0.0.1:50051";
}

export function metadataOf({ token, tokenFile }: ClientOptions): Metadata {
  if (token === undefined && tokenFile === undefined) {
    ({ DREAMD_TOKEN: token, DREAMD_TOKEN_FILE: tokenFile } = process.env);
  }
  if (!token && tokenFile) {
    token = read(tokenFile, "token file").toString();
    if (!token.trim()) throw new InvalidInputError(`the token file ${tokenFile} is empty`);
  }
  token = token?.trim() ?? ""; // a byte order mark goes too
  if (/[^ -~]/.test(token)) throw new InvalidInputError("the token must be one line of printable ASCII");
  const metadata = new Metadata();
  if (token) metadata.set("authorization", `Bearer ${token}`);
  return metadata;
}

function pem(path: string | undefined, what: string): Buffer | null {
  const bytes = path ? read(path, what) : null;
  if (bytes?.includes("-----BEGIN ") === false)
    throw new InvalidInputError(`the ${what} ${path ?? ""} is not a PEM file`);
  return bytes;
}

export function credentialsOf({
  tlsCa = process.env.DREAMD_TLS_CA,
  tlsClientCert = process.env.DREAMD_TLS_CLIENT_CERT,
  tlsClientKey = process.env.DREAMD_TLS_CLIENT_KEY,
}: ClientOptions): ChannelCredentials {
  if (!tlsClientCert !== !tlsClientKey) {
    throw new InvalidInputError("mutual TLS needs both a client certificate and its key");
  }
  if (!tlsCa && !tlsClientCert) return credentials.createInsecure();
  return credentials.createSsl(
    pem(tlsCa, "TLS authority"),
    pem(tlsClientKey, "TLS client key"),
    pem(tlsClientCert, "TLS client certificate"),
  );
}
