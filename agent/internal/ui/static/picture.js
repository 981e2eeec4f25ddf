// The picture of the cluster: servers on a ring, with empty seats for those still expected, and clients around them.
import {h, svg} from './dom.js';
import {count, hostPort, number} from './widgets.js';

const alive = 1, failed = 4, mostDots = 1200, mostSeats = 15;
const standing = m => m.Status === alive ? 'alive' : m.Status === failed ? 'failed' : 'left';
const short = (name, most) => [...name].length > most ? `${[...name].slice(0, most - 1).join('')}…` : name;
const tooltip = m => svg('title', null, `${m.Name}, ${hostPort(m.Addr, m.Port)}, ${standing(m)}`);
const point = (turn, rx, ry) => [rx * Math.sin(turn * 2 * Math.PI), -ry * Math.cos(turn * 2 * Math.PI)].map(v => Math.round(v * 10) / 10);

function serverRing(seats, leader, self) {
  const few = seats.length <= 5, size = few ? 23 : 14;
  const at = seats.map((_, i) => seats.length === 1 ? [0, 0] : point(i / seats.length, few ? 104 : 125, few ? 80 : 92));
  const up = i => seats[i]?.Status === alive;
  const links = at.flatMap(([x1, y1], i) => at.slice(0, i).map(([x2, y2], j) => svg('line', {x1, y1, x2, y2, class: up(i) && up(j) ? 'link up' : 'link'})));
  return [links, seats.map((m, i) => {
    const leads = up(i) && m.Name === leader, above = at[i][1] < -60;
    const role = !m ? '' : [leads && 'leader', !up(i) && standing(m), m.Name === self && 'this agent'].filter(Boolean).join(', ');
    const y = above ? -size - (role ? 22 : 8) : size + 16;
    return svg('g', {class: `server ${m ? standing(m) : 'missing'}${leads ? ' leader' : ''}`, transform: `translate(${at[i]})`},
      m && tooltip(m), svg('circle', {r: size}),
      svg('path', {transform: `scale(${size / 23})`, d: leads ? 'M-10 7V-6l5.5 5L0-9l4.5 8L10-6V7Z' : 'M-9-9H9v7H-9ZM-9 2H9v7H-9ZM-5-5.5h1M-5 5.5h1'}),
      svg('text', {y}, m ? short(m.Name, few ? 18 : 11) : 'expected'), svg('text', {y: y + 14, class: 'role'}, role));
  })];
}

function clientRings(clients, self) {
  const shown = clients.length <= mostDots ? clients : clients.toSorted((a, b) => b.Status - a.Status).slice(0, mostDots);
  const rings = Math.ceil(shown.length / 200), perRing = Math.ceil(shown.length / rings), named = shown.length <= 8;
  return shown.map((m, i) => {
    const ring = i % rings, [x, y] = point((Math.floor(i / rings) + 0.5 + ring / 2) / perRing + (named ? 0.04 : 0), 226 + ring * 6.5, 152 + ring * 6.5);
    return svg('g', {class: `client ${standing(m)}`, transform: `translate(${x},${y})`}, tooltip(m),
      svg('circle', {r: shown.length <= 50 ? 7 : m.Status === failed ? 4 : 2.3}),
      named && svg('text', {y: 22}, short(m.Name, 16)), named && m.Name === self && svg('text', {y: 36, class: 'role'}, 'this agent'));
  });
}

export function picture(members, {expected, inReach, leader, self}) {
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
    svg('svg', {viewBox, class: doubted && 'doubted', role: 'img', 'aria-label': summary},
      svg('ellipse', {class: 'orbit', rx: 226, ry: 152}), svg('g', null, clientRings(clients, self)), svg('g', null, serverRing(seats, leader, self))),
    h('figcaption.muted', null, summary,
      down.length > 0 && h('span.error', null, ` · ${number(down.length)} failed: ${down.slice(0, 5).map(m => m.Name).join(', ')}${down.length > 5 ? '…' : ''}`)));
}
