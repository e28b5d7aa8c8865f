// The addresses of pages. They follow "#", so the service has only one page to serve.

export const OVERVIEW = "#/";
export const NEW_SENSOR = "#/new";
export const ASSETS = "#/assets";
export const CONNECTORS = "#/connectors";
export const KEYS = "#/keys";

export const assetLink = (name) => `${ASSETS}/${encodeURIComponent(name)}`;

export function sensorLink(name, tab = "trend") {
  return `#/sensors/${encodeURIComponent(name)}/${tab}`;
}

/** Build the present page anew. */
export const reopen = () => dispatchEvent(new Event("hashchange"));

export function currentRoute() {
  const [, page, name, tab] = location.hash.split("?")[0].split("/");
  try {
    if (page === "sensors" && name) return { page: "sensor", name: decodeURIComponent(name), tab };
    if (page === "assets" && name) return { page, name: decodeURIComponent(name) };
  } catch {
    // A mangled link leads to the overview.
  }
  return { page: ["new", "assets", "connectors", "keys"].includes(page) ? page : "overview" };
}

/** What a page keeps after "?" in its address, so that a link or a reload shows the same. */
export const pageState = () => Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));

export function keepPageState(state) {
  const given = Object.entries(state).filter(([, value]) => value);
  const query = given.length ? `?${new URLSearchParams(given)}`.replaceAll("%3A", ":") : "";
  history.replaceState(null, "", location.hash.split("?")[0] + query);
}
