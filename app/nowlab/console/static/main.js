// Shows the page that the address names, to whoever is signed in.

import { fill, h } from "./dom.js";
import { assetPage, assetsPage } from "./pages/assets.js";
import { connectorsPage } from "./pages/connectors.js";
import { keysPage } from "./pages/keys.js";
import { newSensorPage } from "./pages/new-sensor.js";
import { overviewPage } from "./pages/overview.js";
import { sensorPage } from "./pages/sensor.js";
import { signInPage } from "./pages/sign-in.js";
import { ASSETS, CONNECTORS, KEYS, NEW_SENSOR, OVERVIEW, currentRoute } from "./routes.js";
import { end, hasWholeSite, isAdmin, mayMake, session, takeKeyFromLink } from "./session.js";
import { mayLeave } from "./unsaved.js";

let visit = new AbortController(); // ends the polls, charts and dialogs of the page that is left

function showPage() {
  visit.abort();
  visit = new AbortController();
  takeKeyFromLink();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  const route = currentRoute();
  fill(document.getElementById("bar"), bar(route));
  fill(document.getElementById("page"), page(route, visit.signal));
  document.title = route.name && session.identity ? `${route.name} · nowlab` : "nowlab";
}

function page(route, signal) {
  if (!session.identity) return signInPage(showPage);
  if (route.page === "sensor") return sensorPage(signal, route.name, route.tab);
  if (route.page === "new" && mayMake()) return newSensorPage(signal);
  if (route.page === "assets")
    return route.name ? assetPage(signal, route.name) : assetsPage(signal);
  if (route.page === "connectors" && hasWholeSite()) return connectorsPage(signal);
  if (route.page === "keys" && keepsKeys()) return keysPage(signal);
  return overviewPage(signal);
}

const keepsKeys = () => isAdmin() && hasWholeSite();

function bar(route) {
  const brand = h("span", { class: "brand" }, "nowlab");
  if (!session.identity) return brand;
  const link = (href, page, text) =>
    h("a", { href, "aria-current": route.page === page && "page" }, text);
  const { name, role } = session.identity;
  return [
    brand,
    h(
      "nav",
      link(OVERVIEW, "overview", "Overview"),
      link(ASSETS, "assets", "Assets"),
      mayMake() && link(NEW_SENSOR, "new", "New sensor"),
      hasWholeSite() && link(CONNECTORS, "connectors", "Connectors"),
      keepsKeys() && link(KEYS, "keys", "Keys"),
    ),
    h("span", { class: "who" }, name === role ? name : `${name} (${role})`),
    h("button", { onclick: () => mayLeave() && end() }, "Sign out"),
  ];
}

addEventListener("hashchange", ({ oldURL }) => {
  if (mayLeave()) showPage();
  else if (oldURL) history.replaceState(null, "", oldURL);
});
addEventListener("signedout", showPage);
showPage();
