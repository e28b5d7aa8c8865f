// Saves settings as a file, and applies such a file.

import { Problem, get } from "../api.js";
import { save } from "../downloads.js";
import { ask } from "../parts/dialogs.js";
import { field, input } from "../parts/forms.js";
import { button, note } from "../parts/layout.js";
import { reopen } from "../routes.js";
import { review } from "./review.js";

const STATE = ["name", "digest", "etag", "counts", "pending_jobs", "last_sample", "learned"];

export function saveButton(text, path, fileName) {
  return button(text, async () => {
    const settings = await get(path);
    STATE.forEach((key) => delete settings[key]);
    save(new Blob([`${JSON.stringify(settings, null, 2)}\n`]), fileName);
  });
}

export function loadButton(text, path, effect) {
  const chooser = () => field("Settings file", input("file", { type: "file", required: true }));
  return button(`${text}…`, () => {
    const dialog = ask(text, [chooser(), note(effect)], "Review changes…", async () => {
      const body = await parsed(dialog.querySelector("input").files[0]);
      const unchanged = await review(path, { body }, reopen);
      if (unchanged) throw new Problem(unchanged);
    });
  });
}

async function parsed(file) {
  try {
    return JSON.parse(await file.text());
  } catch (error) {
    throw new Problem(`This is not a JSON file: ${error.message}`, 0, "file");
  }
}
