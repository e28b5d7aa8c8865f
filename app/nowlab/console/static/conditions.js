// @ts-check
// What makes a request safe to send late, or twice.

/** The state of a name that nothing has yet. */
export const NEW = "none";

/**
 * @param {string} [basedOn]
 * @param {string} [attempt]
 */
export function conditionHeaders(basedOn, attempt) {
  return {
    ...(basedOn === NEW ? { "If-None-Match": "*" } : basedOn && { "If-Match": `"${basedOn}"` }),
    ...(attempt && { "Idempotency-Key": attempt }),
  };
}

/** Makes a function that gives a form's values their idempotency key: the same for the same. */
export function attempts() {
  /** @type {Map<string, string>} */
  const keys = new Map();
  return (/** @type {unknown} */ values) => {
    const asked = JSON.stringify(values);
    // Not randomUUID, which a page that came over plain HTTP lacks.
    if (!keys.has(asked)) keys.set(asked, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    return keys.get(asked);
  };
}
