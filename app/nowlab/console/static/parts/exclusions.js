// Periods that nothing is learned from or scored on, until that is undone.

import { call, post, sensorPath } from "../api.js";
import { h } from "../dom.js";
import { duration, exactStamp, seconds, stamp } from "../format.js";
import { readWithSensor } from "../sensor-state.js";
import { isAdmin } from "../session.js";
import { ask } from "./dialogs.js";
import { field, input, suggestions, timeInput } from "./forms.js";
import { button, empty, note, panel, stacked } from "./layout.js";
import { pagedList, pageOf } from "./pager.js";
import { table } from "./table.js";

const PAGE = 10;

/** `exclude(start, end)` asks for a new one, from times in seconds. */
export function exclusions(signal, sensor, changed) {
  const path = sensorPath(sensor.name, "/exclusions");
  let { etag } = sensor;
  const when = ({ start, end }) =>
    stacked(stamp(start, sensor.timezone), `for ${duration(seconds(end) - seconds(start))}`);
  const columns = [
    [
      "Left out",
      (one) => stacked(one.tag ?? "Everything", [one.note, one.actor].filter(Boolean).join(" · ")),
      "wide",
    ],
    ["From", when, "time"],
    isAdmin() && ["", (one) => button("Undo", () => undo(one)), "buttons"],
  ];
  const { list, pager, refresh } = pagedList(signal, {
    every: 10_000,
    load: async (start, request) => {
      const answer = await readWithSensor(sensor.name, path, {}, request);
      // Times are typed in the zone of the page's own copy.
      if (answer.seen.digest === sensor.digest) etag = answer.seen.etag;
      return pageOf(answer.exclusions.reverse(), PAGE, start);
    },
    show: (rows) =>
      rows.length
        ? table(columns, rows, (one) => ({ "data-key": one.id }))
        : empty("None. An excluded period is left out of training and scores."),
  });
  const done = () => (changed(), refresh());

  function exclude(start = null, end = null) {
    const basedOn = etag;
    ask("Exclude a period", fields(sensor, start, end), "Exclude", (values) =>
      post(path, { ...values, tag: values.tag || null }, { basedOn }).finally(done),
    );
  }

  function undo({ id, tag, start }) {
    const what = `${tag ?? "Everything"} from ${stamp(start, sensor.timezone)}`;
    ask(
      "Undo this exclusion?",
      h("p", `${what} will be learned from and scored again.`),
      "Undo",
      () => call("DELETE", `${path}/${id}`).finally(done),
    );
  }

  const add = isAdmin() && button("Exclude a period", () => exclude());
  return { element: panel("Excluded periods", list, [pager, add]), exclude };
}

function fields({ inputs, target, learned, timezone }, start, end) {
  const text = (time) => time && exactStamp(time, timezone);
  const tags = [
    target,
    ...inputs.filter((tag) => !tag.formula && !tag.sensor),
    ...(learned.analysers ?? []),
  ];
  return [
    field("From", timeInput("start", text(start))),
    field("To", timeInput("end", text(end)), "It may lie ahead, for a planned outage."),
    field(
      "Only this tag",
      input("tag", { list: "excludable", placeholder: "everything" }),
      `${target.name} leaves out only the lab results.`,
    ),
    suggestions("excludable", tags.map(({ name }) => name)),
    field("Note", input("note", { placeholder: "optional" })),
    note("Nothing is deleted. The model is trained again without it."),
  ];
}
