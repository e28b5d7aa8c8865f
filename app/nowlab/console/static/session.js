// Who is signed in. The key lasts as long as the tab, and travels only in a header.

const STORED = "nowlab.key";

export const session = {
  key: sessionStorage.getItem(STORED),
  identity: null,
  notice: "", // why the last session ended
};

export const isAdmin = () => session.identity.role === "admin";
export const hasWholeSite = () => session.identity.sensors === null;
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
