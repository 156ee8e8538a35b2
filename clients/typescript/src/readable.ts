/** A message of any format as `key: value` lines, with its text unescaped and without media or signatures. */

// Objects would round large integers and move keys that look like numbers, so this reads the JSON text itself.
type Value = string | Literal | Value[] | Map<string, Value>;
interface Literal {
  source: string;
}

const OPAQUE_KEYS = new Set(["signature", "thought_signature", "encrypted_content", "encrypted_index", "base64"]);
const OPAQUE_TYPES = new Set<unknown>(["base64", "redacted_thinking", "image_generation_call"]);
const PAYLOADS = new Set(["data", "result"]);
const UNLABELLED_KEYS = new Set(["content", "text", "output"]);
const BASE64 = /^data:[\w/+.=;-]{0,200};base64,/;
const SPELLINGS: Partial<Record<string, string>> = { true: "True", false: "False" }; // as in the other clients

function* tokens(json: string): Generator<string, undefined> {
  const token = /["[\]{}]|[^\s"[\]{},:]+/g;
  const quoteOrEscape = /"|\\./g;
  for (let match; (match = token.exec(json));) {
    if (match[0] === '"') {
      quoteOrEscape.lastIndex = token.lastIndex;
      while (quoteOrEscape.exec(json)?.[0].length === 2);
      token.lastIndex = quoteOrEscape.lastIndex;
    }
    yield json.slice(match.index, token.lastIndex);
  }
}

/** The sidecar has checked the text, and bounded its depth. */
function parse(token: string, next: () => string): Value {
  if (token === "[") {
    const items: Value[] = [];
    for (let item; (item = next()) !== "]";) items.push(parse(item, next));
    return items;
  }
  if (token === "{") {
    const fields = new Map<string, Value>();
    for (let key; (key = next()) !== "}";) fields.set(JSON.parse(key) as string, parse(next(), next));
    return fields;
  }
  return token.startsWith('"') ? (JSON.parse(token) as string) : { source: token };
}

function spaced(value: Value): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(spaced).join(", ")}]`;
  if (!(value instanceof Map)) return value.source;
  return `{${Array.from(value, ([key, child]) => `${spaced(key)}: ${spaced(child)}`).join(", ")}}`;
}

function* lines(value: Value, key: string): Generator<string> {
  if (value instanceof Map) {
    const isOpaque = OPAQUE_TYPES.has(value.get("type")) || key === "input_audio";
    for (const [name, child] of value) {
      const isHidden =
        OPAQUE_KEYS.has(name) || (isOpaque && PAYLOADS.has(name)) || (name === "type" && child === "text");
      if (name === "input" && typeof child !== "string") yield `input: ${spaced(child)}`;
      else if (!isHidden) yield* lines(child, name);
    }
  } else if (Array.isArray(value)) {
    for (const child of value) yield* lines(child, key);
  } else if (typeof value === "string") {
    yield UNLABELLED_KEYS.has(key) ? value : `${key}: ${BASE64.test(value) ? "(media)" : value}`;
  } else if (value.source !== "null") {
    yield `${key}: ${SPELLINGS[value.source] ?? value.source}`;
  }
}

export function readable(json: string): string {
  const stream = tokens(json);
  const next = () => stream.next().value ?? "}";
  return [...lines(parse(next(), next), "")].join("\n");
}
