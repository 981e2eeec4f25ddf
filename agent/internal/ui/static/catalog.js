// Services, nodes and their checks. No page holds more than two blocking queries.
import {named} from './api.js';
import {h, show} from './dom.js';
import {list} from './list.js';
import {badge, byName, count, facts, heading, hostPort, live, note, nothing, number, tags} from './widgets.js';

const tones = {critical: 'bad', warning: 'warn', passing: 'good'};
const order = [...Object.keys(tones), 'none'];
const statusOf = check => Object.hasOwn(tones, check.Status) ? check.Status : 'critical';
const worst = checks => order.find(s => checks.some(c => statusOf(c) === s)) ?? 'none';
// An instance with no check is served as a passing one.
const instanceHealth = checks => checks.length ? worst(checks) : 'passing';
const worstFirst = rows => rows.sort((a, b) => order.indexOf(a.health) - order.indexOf(b.health) || byName(a.key, b.key));
const mostChecks = 4;
const pairs = meta => Object.entries(meta ?? {}).map(([k, v]) => `${k}=${v}`);
const link = (page, section, name) => h('a.name', {href: page.href(section, {name})}, name);

function tally(checks) {
  if (!checks.length) return h('span.muted', null, 'no checks');
  return h('span.tags', null, Object.entries(tones).map(([status, tone]) => {
    const n = checks.filter(c => statusOf(c) === status).length;
    return n > 0 && badge(tone, `${n} ${status}`);
  }));
}

// checkList shows the worst few checks, and folds the rest away.
function checkList(checks) {
  const sorted = worstFirst(checks.map(c => ({key: c.CheckID, health: statusOf(c), c}))), rest = sorted.slice(mostChecks);
  const items = rows => h('ul.checks', null, rows.map(({key, health, c}) => h('li', {'data-key': key},
    h('div', null, badge(tones[health], c.Status), ' ', h('b', null, c.Name || c.CheckID), ' ', h('span.muted', null, [c.Name && c.CheckID, c.Type].filter(Boolean).join(' · '))),
    c.Notes && h('p.muted', null, c.Notes), c.Output && h('pre', null, c.Output))));
  return [items(sorted.slice(0, mostChecks)),
    rest.length > 0 && h('details', null, h('summary', null, `${count(rest.length, 'more check')} `, tally(rest.map(r => r.c))), items(rest))];
}

function serviceRow(page, {Name, OtherNames = [], Tags}, health, standing) {
  return {
    key: Name, text: [Name, ...Tags].join(' '), health,
    cells: () => [[link(page, 'services', Name), OtherNames.length > 0 && h('p.muted', null, `also registered as ${OtherNames.join(', ')}`)], standing(), tags(Tags)],
  };
}

function summaryRow(page, s) {
  const health = s.Critical ? 'critical' : s.Warning ? 'warning' : s.Passing ? 'passing' : 'none';
  return serviceRow(page, s, health, () => !s.Instances ? h('span.muted', null, 'its nodes are hidden from your token') : h('span.tags', null,
    badge(tones[health], `${number(s.Passing)} of ${count(s.Instances, 'instance')} healthy`),
    h('span.muted', null, [s.Critical && `${number(s.Critical)} critical`, s.Warning && `${number(s.Warning)} warning`].filter(Boolean).join(', '))));
}

// Older servers can list only checks. Those may show that a service is failing, but never that it is well.
function olderRows(page, services, checks) {
  const ofService = Map.groupBy(checks, c => c.ServiceName.toLowerCase()), ofNode = Map.groupBy(ofService.get('') ?? [], c => c.Node);
  return [...Map.groupBy(Object.keys(services).sort(), name => name.toLowerCase())].map(([folded, names]) => {
    const own = ofService.get(folded) ?? [];
    const failing = own.concat([...new Set(own.map(c => c.Node))].flatMap(node => ofNode.get(node) ?? [])).filter(c => c.Status !== 'passing');
    const service = {Name: names[0], OtherNames: names.slice(1), Tags: [...new Set(names.flatMap(name => services[name] ?? []))]};
    return serviceRow(page, service, worst(failing), () => failing.length ? badge(tones[worst(failing)], count(failing.length, 'failing check')) : h('span.muted', null, 'not known'));
  });
}

export function servicesPage(page) {
  const table = list(page, {noun: 'service', columns: ['Service', 'Health', 'Tags'], empty: 'No services are registered.', health: true}), older = h('div.status');
  let fallback;
  const status = live(page, 'service:read', [['health/summary', {optional: true}]], table.el, summaries => {
    if (summaries) {
      fallback = fallback?.abort();
      older.replaceChildren();
      const isDown = new Set(summaries.filter(s => s.Critical > 0 && s.Critical === s.Instances).map(s => s.Name));
      table.set(worstFirst(summaries.map(s => summaryRow(page, s))).sort((a, b) => isDown.has(b.key) - isDown.has(a.key)));
    } else if (!fallback) {
      fallback = new AbortController();
      older.replaceChildren(note('plain', 'These servers do not count instances', 'Open a service to see its health, or upgrade the servers to release 0.2.0.'),
        live({...page, signal: AbortSignal.any([page.signal, fallback.signal])}, 'service:read', [['catalog/services'], ['health/state/any']], table.el,
          (services, checks) => table.set(worstFirst(olderRows(page, services, checks)))));
    }
    status.hidden = !summaries;
  });
  return [heading('Services'), status, older, table.el];
}

export function servicePage(page) {
  const name = page.params.get('name');
  const table = list(page, {noun: 'instance', columns: ['Instance', 'Checks'], empty: 'This service has no instances.', health: true});
  const status = live(page, 'service:read', [[named('health/service', name)]], table.el, entries => {
    table.set(worstFirst(entries.map(({Node, Service, Checks}) => {
      const address = hostPort(Service.Address || Node.Address, Service.Port), labels = [...Service.Tags ?? [], ...pairs(Service.Meta)];
      return {
        key: `${Node.Node}\n${Service.ID}`, text: [Node.Node, Service.ID, address, ...labels].join(' '), health: instanceHealth(Checks ?? []),
        cells: () => [
          [link(page, 'nodes', Node.Node), h('p.muted', null, Service.ID), h('p', null, h('code', null, address)), tags(labels)],
          Checks?.length ? checkList(Checks) : tally([])],
      };
    })));
  });
  return [heading(name, [['Services', page.href('services')]]), status, table.el];
}

export function nodesPage(page) {
  const table = list(page, {noun: 'node', columns: ['Node', 'Checks', 'Address', 'Metadata'], empty: 'No nodes are registered.', health: true});
  const status = live(page, 'node:read', [['catalog/nodes'], ['health/state/any']], table.el, (nodes, checks) => {
    const ofNode = Map.groupBy(checks, c => c.Node);
    table.set(worstFirst(nodes.map(n => {
      const own = ofNode.get(n.Node) ?? [], meta = pairs(n.Meta).filter(p => p !== 'consul-network-segment=');
      return {
        key: n.Node, text: [n.Node, n.Address, ...meta].join(' '), health: worst(own),
        cells: () => [link(page, 'nodes', n.Node), tally(own), h('code', null, n.Address), tags(meta)],
      };
    })));
  });
  return [heading('Nodes'), status, table.el];
}

export function nodePage(page) {
  const name = page.params.get('name'), about = h('div'), health = h('section.card');
  const table = list(page, {noun: 'service', columns: ['Service', 'Checks', 'Address', 'Tags'], empty: 'This node has no services.', health: true});
  const content = h('div.stack', null, about, table.el, health);
  const status = live(page, 'node:read', [[named('catalog/node', name)], [named('health/node', name)]], content, (found, checks) => {
    table.el.hidden = health.hidden = !found;
    if (!found) return show(about, h('div.card', null, nothing('The catalog has no such node.')));
    const {Node, Services} = found, meta = pairs(Node.Meta), ofInstance = Map.groupBy(checks, c => c.ServiceID);
    show(about, h('section.card', null, facts([
      ['Checks', tally(checks)], ['Address', h('code', null, Node.Address)], ['Datacenter', Node.Datacenter], ['ID', Node.ID], ['Metadata', meta.length > 0 && tags(meta)]])));
    show(health, h('h2', null, 'Checks'), checks.length ? checkList(checks) : tally([]));
    table.set(worstFirst(Object.values(Services ?? {}).map(s => {
      const own = [...ofInstance.get(s.ID) ?? [], ...ofInstance.get('') ?? []];
      return {
        key: s.ID, text: [s.Service, s.ID, ...s.Tags ?? []].join(' '), health: instanceHealth(own),
        cells: () => [[link(page, 'services', s.Service), s.ID !== s.Service && h('p.muted', null, s.ID)], tally(own),
          h('code', null, hostPort(s.Address || Node.Address, s.Port)), tags(s.Tags)],
      };
    })));
  });
  return [heading(name, [['Nodes', page.href('nodes')]]), status, content];
}
