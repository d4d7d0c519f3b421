// What the user may do. It only decides what is offered: the controller judges every request.

import { session } from "./session.js";

/** Stands for the objects without a tenant. */
export const NO_TENANT = "default";
export const EVERY = "*";

const POWER = { member: 0, viewer: 1, admin: 2 };

function holding(role) {
  const suffices = (held) => POWER[held] >= POWER[role];
  const fleet = () => suffices(session.rights?.role);
  const tenants = () =>
    Object.entries(session.rights?.tenants ?? {}).flatMap(([name, held]) => (suffices(held) ? name : []));
  return {
    fleet,
    /** Those that a role in the whole fleet does not cover already. */
    tenants,
    tenant: (name) => fleet() || tenants().includes(name ?? NO_TENANT),
    anything: () => fleet() || tenants().length > 0,
    /** Hubs are the fleet's, though they are on every tenant's map. */
    node: (node) =>
      fleet() || (node != null && node.role !== "interior" && tenants().includes(node.tenant ?? NO_TENANT)),
    service: (address) => fleet() || tenants().includes(tenantOf(address)),
  };
}

export const views = holding("viewer");
export const manages = holding("admin");

export function tenantOf(address) {
  return address.split(".")[1] ?? NO_TENANT;
}

/** As in `admin of acme`. */
export function roleIn(role, tenant = NO_TENANT) {
  const place = tenant === EVERY ? "the fleet" : tenant === NO_TENANT ? "what has no tenant" : tenant;
  return `${role} of ${place}`;
}

export function ownRoles() {
  const { role, tenants } = session.rights;
  const ofTenants = Object.entries(tenants).map(([tenant, held]) => roleIn(held, tenant));
  return views.fleet() ? [roleIn(role, EVERY), ...ofTenants] : ofTenants;
}
