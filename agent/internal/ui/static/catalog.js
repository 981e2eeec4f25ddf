// Services, nodes and their checks. No page holds more than two blocking queries.
import {named} from './api.js';
import {h, show} from './dom.js';
import {badge, byName, facts, heading, hostPort, list, live, nothing, tags} from './widgets.js';

const tones = {critical: 'bad', warning: 'warn', passing: 'good'};
const order = [...Object.keys(tones), 'none'];
const statusOf = check => Object.hasOwn(tones, check.Status) ? check.Status : 'critical';
const worst = checks => order.find(s => checks.some(c => statusOf(c) === s)) ?? 'none';
const worstFirst = rows => rows.sort((a, b) => order.indexOf(a.health) - order.indexOf(b.health) || byName(a.key, b.key));
const pairs = meta => Object.entries(meta ?? {}).map(([k, v]) => `${k}=${v}`);
const link = (page, section, name) => h('a.name', {href: page.href(section, {name})}, name);

function tally(checks) {
  if (!checks.length) return h('span.muted', null, 'no checks');
  return h('span.tags', null, Object.entries(tones).map(([status, tone]) => {
    const n = checks.filter(c => statusOf(c) === status).length;
    return n > 0 && badge(tone, `${n} ${status}`);
  }));
}

function checkList(checks) {
  const sorted = worstFirst(checks.map(c => ({key: c.CheckID, health: statusOf(c), c})));
  return h('ul.checks', null, sorted.map(({key, health, c}) => h('li', {'data-key': key},
    h('div', null, badge(tones[health], c.Status), ' ', h('b', null, c.Name || c.CheckID), ' ', h('span.muted', null, [c.CheckID, c.Type].filter(Boolean).join(' · '))),
    c.Notes && h('p.muted', null, c.Notes), c.Output && h('pre', null, c.Output))));
}

export function servicesPage(page) {
  const table = list({noun: 'service', columns: ['Service', 'Checks', 'Tags'], empty: 'No services are registered.'});
  const status = live(page, 'service:read', [['catalog/services'], ['health/state/any']], table.el, (services, checks) => {
    const ofService = Map.groupBy(checks, c => c.ServiceName), ofNode = Map.groupBy(ofService.get('') ?? [], c => c.Node);
    table.set(worstFirst(Object.entries(services).map(([name, tagList]) => {
      const own = ofService.get(name) ?? [];
      // A failing node takes its instances down with it, whatever their own checks last said.
      const all = own.concat([...new Set(own.map(c => c.Node))].flatMap(node => ofNode.get(node) ?? []));
      return {key: name, text: [name, ...tagList ?? []].join(' '), health: worst(all), cells: () => [link(page, 'services', name), tally(all), tags(tagList)]};
    })));
  });
  return [heading('Services'), status, table.el];
}

export function servicePage(page) {
  const name = page.params.get('name');
  const table = list({noun: 'instance', columns: ['Instance', 'Checks'], empty: 'This service has no instances.'});
  const status = live(page, 'service:read', [[named('health/service', name)]], table.el, entries => {
    table.set(worstFirst(entries.map(({Node, Service, Checks}) => {
      const address = hostPort(Service.Address || Node.Address, Service.Port), labels = [...Service.Tags ?? [], ...pairs(Service.Meta)];
      return {
        key: `${Node.Node}\n${Service.ID}`, text: [Node.Node, Service.ID, address, ...labels].join(' '), health: worst(Checks ?? []),
        cells: () => [
          [link(page, 'nodes', Node.Node), h('p.muted', null, Service.ID), h('p', null, h('code', null, address)), tags(labels)],
          Checks?.length ? checkList(Checks) : tally([])],
      };
    })));
  });
  return [heading(name, [['Services', page.href('services')]]), status, table.el];
}

export function nodesPage(page) {
  const table = list({noun: 'node', columns: ['Node', 'Checks', 'Address', 'Metadata'], empty: 'No nodes are registered.'});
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
  const name = page.params.get('name'), about = h('div.stack');
  const table = list({noun: 'service', columns: ['Service', 'Checks', 'Address', 'Tags'], empty: 'This node has no services.'});
  const content = h('div.stack', null, about, table.el);
  const status = live(page, 'node:read', [[named('catalog/node', name)], [named('health/node', name)]], content, (found, checks) => {
    table.el.hidden = !found;
    if (!found) return show(about, h('div.card', null, nothing('The catalog has no such node.')));
    const {Node, Services} = found, meta = pairs(Node.Meta), ofInstance = Map.groupBy(checks, c => c.ServiceID);
    show(about,
      h('section.card', null, facts([['Address', h('code', null, Node.Address)], ['Datacenter', Node.Datacenter], ['ID', Node.ID], ['Metadata', meta.length > 0 && tags(meta)]])),
      h('section.card', null, h('h2', null, 'Checks'), checks.length ? checkList(checks) : tally([])));
    table.set(worstFirst(Object.values(Services ?? {}).map(s => {
      const own = [...ofInstance.get(s.ID) ?? [], ...ofInstance.get('') ?? []];
      return {
        key: s.ID, text: [s.Service, s.ID, ...s.Tags ?? []].join(' '), health: worst(own),
        cells: () => [[link(page, 'services', s.Service), s.ID !== s.Service && h('p.muted', null, s.ID)], tally(own),
          h('code', null, hostPort(s.Address || Node.Address, s.Port)), tags(s.Tags)],
      };
    })));
  });
  return [heading(name, [['Nodes', page.href('nodes')]]), status, content];
}
