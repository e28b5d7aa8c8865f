// Makes, lists and revokes keys.

import { Problem, call, get, post } from "../api.js";
import { attempts } from "../conditions.js";
import { h } from "../dom.js";
import { stamp } from "../format.js";
import { ask } from "../parts/dialogs.js";
import { checkField, field, select } from "../parts/forms.js";
import { button, note, panel, secret, stacked } from "../parts/layout.js";
import { pageOf, pagedList } from "../parts/pager.js";
import { table } from "../parts/table.js";
import { session } from "../session.js";
import { nameField, showBy } from "../parts/fields.js";

const PAGE = 25;
const ROLES = [
  ["viewer", "Viewer: reads"],
  ["lab", "Lab: also enters results"],
  ["gateway", "Gateway: sends samples"],
  ["admin", "Admin: everything"],
];
const SCOPES = [
  ["all", "Every sensor, also later ones"],
  ["some", "Only some sensors"],
];

export function keysPage(signal) {
  const made = h("div", { class: "slot", role: "status" }); // each stays until the page is left
  const columns = [
    ["Name", ({ name }) => stacked(name, isOwn(name) && "You signed in with it."), "name"],
    ["Role", ({ role }) => role],
    ["Sensors", ({ sensors }) => sensors?.join(", ") ?? "all", "wide"],
    ["Made (UTC)", lifetime, "time"],
    ["", (key) => !key.revoked_at && button("Revoke…", () => revoke(key, refresh)), "buttons"],
  ];
  const describe = (key) => ({ "data-key": key.name, class: key.revoked_at && "retracted" });
  const { list, pager, refresh } = pagedList(signal, {
    every: 5000,
    async load(cursor, request) {
      const { keys } = await get("keys", {}, request);
      return pageOf(keys.sort(standingThenNewest), PAGE, cursor);
    },
    show: (keys) => table(columns, keys, describe),
  });

  function show({ name, key }) {
    made.append(secret(`The key of ${name}, shown only now:`, key));
    refresh();
  }

  return [
    h("div", { class: "title" }, h("h1", "Keys")),
    panel("All keys", [made, list], [button("New key…", () => create(show)), pager]),
  ];
}

const lifetime = ({ created_at: made, revoked_at: revoked }) =>
  stacked(stamp(made, "UTC"), revoked && `Revoked ${stamp(revoked, "UTC")}`);

const isOwn = (name) => name === session.identity?.name;

function standingThenNewest(one, other) {
  return !other.revoked_at - !one.revoked_at || other.created_at.localeCompare(one.created_at);
}

async function create(show) {
  const { names } = await get("overview/names");
  const scope = select("scope", SCOPES, { "data-field": "sensors" });
  const boxes = names.map((name, at) => checkField(name, `sensor ${at}`));
  const some = h(
    "div",
    { class: "limited" },
    boxes,
    note("To feed an asset, tick all its sensors."),
  );
  showBy(scope, { some });
  const fields = [
    nameField("Name"),
    field("Role", select("role", ROLES)),
    field("Good for", scope),
    some,
  ];
  const attemptOf = attempts();
  ask("New key", fields, "Make", async (values) => {
    const sensors = some.hidden ? null : names.filter((_, at) => `sensor ${at}` in values);
    if (sensors?.length === 0) throw new Problem("Tick at least one sensor.", 0, "sensors");
    const body = { name: values.name, role: values.role, sensors };
    show(await post("keys", body, { attempt: attemptOf(body) }));
  });
}

function revoke({ name }, refresh) {
  const effect = isOwn(name) ? "You are then signed out." : "Whatever uses it stops working.";
  ask(`Revoke ${name}?`, h("p", `${effect} This cannot be undone.`), "Revoke", async () => {
    await call("DELETE", `keys/${encodeURIComponent(name)}`);
    refresh();
  });
}
