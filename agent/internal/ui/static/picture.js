// The picture of the cluster: servers on a ring, with empty seats for those still expected, and clients around them.
import {h, svg} from './dom.js';
import {href} from './place.js';
import {count, hostPort, number} from './widgets.js';

const alive = 1, failed = 4, mostDots = 1200, mostSeats = 15;
const standing = m => m.Status === alive ? 'alive' : m.Status === failed ? 'failed' : 'left';
const tooltip = m => svg('title', null, `${m.Name}, ${hostPort(m.Addr, m.Port)}, ${standing(m)}`);
const point = (turn, rx, ry) => [rx * Math.sin(turn * 2 * Math.PI), -ry * Math.cos(turn * 2 * Math.PI)].map(v => Math.round(v * 10) / 10);

// short cuts a name to `most` characters, and keeps the part that tells it from the others.
function short(name, others, most) {
  const letters = [...name];
  if (letters.length <= most) return name;
  const parting = other => [...other.Name, ''].findIndex((letter, i) => letter !== letters[i]);
  const differs = Math.max(0, ...others.filter(m => m && m.Name !== name).map(parting));
  if (differs < most - 3) return `${letters.slice(0, most - 1).join('')}…`;
  const end = Math.min(differs + 4, letters.length), tail = end < letters.length ? '…' : '';
  return `${letters.slice(0, 4).join('')}…${letters.slice(end - (most - 5 - tail.length), end).join('')}${tail}`;
}

// In the WAN pool, a member's name ends in its datacenter's.
const pageOf = (m, wan) => href('nodes', wan ? {dc: m.Tags.dc, name: m.Name.slice(0, -m.Tags.dc.length - 1)} : {name: m.Name});

function serverRing(seats, {leader, self, wan}) {
  const few = seats.length <= 5, size = few ? 23 : 14;
  const at = seats.map((_, i) => seats.length === 1 ? [0, 0] : point(i / seats.length, few ? 104 : 125, few ? 80 : 92));
  const up = i => seats[i]?.Status === alive;
  const links = at.flatMap(([x1, y1], i) => at.slice(0, i).map(([x2, y2], j) => svg('line', {x1, y1, x2, y2, class: up(i) && up(j) ? 'link up' : 'link'})));
  return [links, seats.map((m, i) => {
    const leads = up(i) && m.Name === leader, above = at[i][1] < -60;
    const role = !m ? '' : [leads && 'leader', !up(i) && standing(m), m.Name === self && 'this agent'].filter(Boolean).join(', ');
    const y = above ? -size - (role ? 22 : 8) : size + 16;
    return svg(m ? 'a' : 'g', {href: m && pageOf(m, wan), class: `server ${m ? standing(m) : 'missing'}${leads ? ' leader' : ''}`, transform: `translate(${at[i]})`},
      m && tooltip(m), svg('circle', {r: size}),
      svg('path', {transform: `scale(${size / 23})`, d: leads ? 'M-10 7V-6l5.5 5L0-9l4.5 8L10-6V7Z' : 'M-9-9H9v7H-9ZM-9 2H9v7H-9ZM-5-5.5h1M-5 5.5h1'}),
      svg('text', {y}, m ? short(m.Name, seats, few ? 18 : 11) : 'expected'), svg('text', {y: y + 14, class: 'role'}, role));
  })];
}

function clientRings(clients, self) {
  const shown = clients.length <= mostDots ? clients : clients.toSorted((a, b) => b.Status - a.Status).slice(0, mostDots);
  const rings = Math.ceil(shown.length / 200), perRing = Math.ceil(shown.length / rings), named = shown.length <= 8;
  return shown.map((m, i) => {
    const ring = i % rings, [x, y] = point((Math.floor(i / rings) + 0.5 + ring / 2) / perRing + (named ? 0.04 : 0), 226 + ring * 6.5, 152 + ring * 6.5);
    // The keyboard is not made to stop at hundreds of dots, which the list of nodes has too.
    return svg('a', {href: pageOf(m), tabindex: !named && -1, class: `client ${standing(m)}`, transform: `translate(${x},${y})`}, tooltip(m),
      svg('circle', {r: shown.length <= 50 ? 7 : m.Status === failed ? 4 : 2.3}),
      named && svg('text', {y: 22}, short(m.Name, shown, 16)), named && m.Name === self && svg('text', {y: 36, class: 'role'}, 'this agent'));
  });
}

export function picture(gossiped, view) {
  const {expected, inReach, self} = view, lost = new Set(view.lost);
  const members = gossiped.map(m => m.Status === alive && lost.has(m.Name) ? {...m, Status: failed} : m);
  const servers = members.filter(m => m.Tags.role === 'consul' && standing(m) !== 'left');
  const clients = members.filter(m => m.Tags.role !== 'consul' && standing(m) !== 'left');
  const seats = Array.from({length: Math.min(Math.max(servers.length, expected, 1), mostSeats)}, (_, i) => servers[i]);
  const down = members.filter(m => m.Status === failed);
  const up = list => list.filter(m => m.Status === alive).length;
  // Gossip takes some seconds to give up on a member, and raft does not.
  const doubted = inReach > 0 && inReach < up(servers);
  const summary = `${count(up(servers), 'server')} and ${count(up(clients), 'client')} alive${doubted ? ` in gossip; ${count(inReach, 'server')} in reach` : ''}`;
  const viewBox = clients.length > 200 ? '-266 -192 532 384' : '-266 -172 532 364';
  return h('figure.picture', null,
    svg('svg', {viewBox, class: doubted && 'doubted', role: 'group', 'aria-label': summary},
      svg('ellipse', {class: 'orbit', rx: 226, ry: 152}), svg('g', null, clientRings(clients, self)), svg('g', null, serverRing(seats, view))),
    h('figcaption.muted', null, summary,
      down.length > 0 && h('span.error', null, ` · ${number(down.length)} failed: ${down.slice(0, 5).map(m => m.Name).join(', ')}${down.length > 5 ? '…' : ''}`)));
}
