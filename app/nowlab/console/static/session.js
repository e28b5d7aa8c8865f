// Who is signed in. The key lasts as long as the tab, and travels only in a header.

import { currentRoute } from "./routes.js";

const STORED = "nowlab.key";

export const session = {
  key: sessionStorage.getItem(STORED),
  identity: null,
  notice: "", // why the last session ended
};

export const isAdmin = () => session.identity.role === "admin";
export const hasWholeSite = () => session.identity.sensors === null;

/** Whether the key covers every sensor on this one's asset. */
export const coversAssetOf = (sensor) => !session.identity.shared?.includes(sensor);

/** Whether it may change the settings and samples of the sensor or asset whose page is open. */
export function mayChange() {
  const { page, name } = currentRoute();
  return isAdmin() && (page !== "sensor" || coversAssetOf(name));
}

/** A limited key can make only the sensors that it names. */
export const mayMake = () => isAdmin() && (hasWholeSite() || session.identity.unmade?.length > 0);
export const mayLabel = () => ["admin", "lab"].includes(session.identity.role);

export function begin(key, identity) {
  Object.assign(session, { key, identity, notice: "" });
  sessionStorage.setItem(STORED, key);
}

export function end(notice = "") {
  Object.assign(session, { key: null, identity: null, notice });
  sessionStorage.removeItem(STORED);
  dispatchEvent(new Event("signedout"));
}

/** A link may carry a key after "#", which a browser sends nowhere. It is wiped at once. */
export function takeKeyFromLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  history.replaceState(null, "", "#/");
  Object.assign(session, { key, identity: null });
}
