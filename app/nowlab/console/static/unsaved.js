// @ts-check
// Asks before something that was typed, and not yet stored, is lost.

const QUESTION = "What you have entered here is not stored yet. Discard it?";

/** @type {Map<Element, () => boolean>} */
const guarded = new Map();

/**
 * Watch an element for as long as it is on the page, or until the result is called.
 * @param {Element} element
 * @param {() => boolean} isEdited
 */
export function guard(element, isEdited) {
  guarded.set(element, isEdited);
  return () => guarded.delete(element);
}

/** @param {Element} within */
export function hasUnsaved(within = document.body) {
  for (const element of guarded.keys()) if (!element.isConnected) guarded.delete(element);
  return [...guarded].some(([element, isEdited]) => {
    // A form that is being sent may itself lead to another page.
    if (!within.contains(element) || element.matches("[aria-busy]")) return false;
    try {
      return isEdited();
    } catch {
      return true; // what it holds cannot be read yet
    }
  });
}

/** @param {Element} [within] */
export const mayLeave = (within) => !hasUnsaved(within) || confirm(QUESTION);

export const discardAll = () => guarded.clear();

addEventListener("beforeunload", (event) => {
  if (hasUnsaved()) event.preventDefault();
});
