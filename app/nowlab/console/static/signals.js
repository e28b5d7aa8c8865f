/** A controller that also aborts when `parent` does. */
export function within(parent) {
  const child = new AbortController();
  parent.addEventListener("abort", () => child.abort(), { signal: child.signal });
  if (parent.aborted) child.abort();
  return child;
}

/** Each call of the result aborts the signal that the call before gave, and gives a new one. */
export function onlyLatest(parent) {
  let latest = null;
  return () => {
    latest?.abort();
    latest = within(parent);
    return latest.signal;
  };
}
