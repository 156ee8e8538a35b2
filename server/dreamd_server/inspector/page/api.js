// Asks the server. The token goes in a header: a cookie would also go to every other port of this host.

/** @import { Answers } from "./answers.js" */
/** @typedef {Record<string, string | number | undefined>} Question */

const TOKEN = "dreamd-token";
let token = "";

/** The server did not take the token. */
export class Locked extends Error {}

/** Stores the token, for reloads and other tabs, if the browser allows that. @param {string} given */
export function keepToken(given) {
  token = given;
  try {
    localStorage.setItem(TOKEN, token);
  } catch {
    // It then lasts as long as this page.
  }
}

function keptToken() {
  try {
    return localStorage.getItem(TOKEN) ?? token;
  } catch {
    return token;
  }
}

/**
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Question} question
 * @returns {Promise<Answers[Name]>}
 */
export async function ask(name, question = {}) {
  const given = Object.entries(question).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  const headers = { Authorization: `Bearer ${encodeURIComponent(keptToken())}` };
  const response = await fetch(`api/${name}?${query}`, { headers }).catch(() => {
    throw new Error("No answer from `dreamd ui`. Is it still running?");
  });
  /** @type {unknown} */
  const answer = await response.json().catch(() => ({ error: `The inspector failed with status ${response.status}.` }));
  if (response.ok) return /** @type {Answers[Name]} */ (answer);
  const { error } = /** @type {{error: string}} */ (answer);
  throw response.status === 401 ? new Locked(error) : new Error(error);
}
