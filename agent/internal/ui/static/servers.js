// The front page's panels that the servers answer: their health, the last backup and the heaviest callers.
import {agent, poll} from './api.js';
import {h, show} from './dom.js';
import {badge, byName, count, facts, finding, note, number, size, table, when} from './widgets.js';

const every = 5000, mostCallers = 5;
const diskTones = {ok: 'good', nearly_full: 'warn', unknown: 'plain'};
const age = s => s < 90 ? `${Math.round(s)} s` : s < 5400 ? `${Math.round(s / 60)} min` : s < 172800 ? `${Math.round(s / 3600)} h` : `${Math.round(s / 86400)} days`;
const muted = text => h('span.muted', null, text);

function unavailable(error) {
  if (error.status === 403) return h('p.muted', null, 'This takes a token with ', h('code', null, 'operator:read'), '.');
  return h('p.muted', null, error.tooOld ? 'This takes servers of release 0.2.0.' : error.message);
}

// servers draws autopilot's state or, from an older leader, its health, which has no lag and no disk.
function servers(page, {Healthy, FailureTolerance, Servers, Problems = []}) {
  const all = Object.values(Servers).sort((a, b) => byName(a.Name, b.Name));
  const role = s => s.Status ?? (s.Leader ? 'leader' : s.Voter ? 'voter' : 'non-voter');
  return [
    h('p.tags', null, badge(Healthy ? 'good' : 'bad', Healthy ? 'healthy' : 'not healthy'),
      FailureTolerance ? badge('good', `can lose ${count(FailureTolerance, 'server')}`) : badge('warn', 'cannot lose a server')),
    h('div.card.flush', null, table(['Server', 'Health', 'Role', 'Release', 'Lag', 'Disk'], all.map(s => ({key: s.ID, cells: [
      [h('a.name', {href: page.href('nodes', {name: s.Name})}, s.Name), (s.Troubles ?? []).map(t => h('p.muted', null, h('code', null, t.Reason)))],
      s.Healthy ? badge('good', 'healthy') : badge('bad', (s.NodeStatus ?? s.SerfStatus) === 'alive' ? 'unhealthy' : 'failed'),
      role(s), s.Version || muted('unknown'), s.Lag == null ? muted('unknown') : count(s.Lag, 'entry', 'entries'),
      badge(diskTones[s.Disk ?? 'unknown'] ?? 'bad', (s.Disk ?? 'unknown').replace('_', ' '))]})), {labelled: true})),
    h('div.status', null, Problems.map(p => finding('bad', p)))];
}

function backup({Enabled, State, Target, AgeSeconds, IntervalSeconds, Encrypted, Last, Failure, Restored}) {
  if (!Enabled) return h('p.muted', null, 'Scheduled backups are off. To turn them on, set ', h('code', null, 'backup { target }'), ' on the servers.');
  const standing = State === 'ok' ? badge('good', `up to date as of ${age(AgeSeconds)} ago`) : State === 'pending' ? badge('busy', 'none yet')
    : badge('bad', `${State.replace('_', ' ')}${Last ? `; up to date as of ${age(AgeSeconds)} ago` : ''}`);
  return h('div.stack', null, h('p', null, standing), Failure && finding('bad', Failure),
    facts([['Last saved', Last && `${when(Last.SavedAt)}, ${size(Last.Size)}`], ['Every', age(IntervalSeconds)], ['Encrypted by Muster', Encrypted ? 'yes' : 'no'],
      ['Target', h('code', null, Target)], ['Restored', Restored && `${when(Restored.At)}, from ${Restored.Archive}`]]));
}

function callers({Seconds, Servers, Agents, Tokens, Calls}) {
  const silent = Servers.filter(s => s.Error).map(s => s.Name);
  const ranking = (title, rows) => rows?.length > 0 && h('div.card.flush', null, table([title, 'Seconds', 'Traffic', 'Calls', 'Refused'], rows.map(c => ({cells: [
    c.Description ? [c.Description, ' ', muted(c.Name.slice(0, title === 'Token' ? 8 : undefined))] : c.Name,
    c.Seconds.toFixed(2), size(c.Bytes), number(c.Calls), c.Refused ? badge('bad', number(c.Refused)) : '0']})), {labelled: true}));
  return [h('p.muted', null, `In the last ${Math.round(Seconds)} s.`), silent.length > 0 && note('plain', `Without ${silent.join(', ')}, which did not answer`),
    ranking('Agent', Agents), ranking('Token', Tokens), h('details', null, h('summary', null, 'By kind of call'), ranking('Call', Calls))];
}

// panel is a card that shows a route's data, or why there is none.
function panel(tag, title, draw) {
  const body = h('div'), el = h(tag, {hidden: true}, h('h2', null, title), body);
  function report({data, error}) {
    if (error?.status === 0) return;
    el.hidden = false;
    show(body, error ? unavailable(error) : draw(data));
  }
  return {el, report};
}

export function serverPanels(page) {
  const {signal} = page;
  const health = panel('section.card.panels', 'Servers', data => servers(page, data));
  const backups = panel('section.card', 'Backup', backup), top = panel('section.card.panels', 'Heaviest callers', callers);
  // What the last leader said is no longer true. Asking would wait for an election, and hold a connection meanwhile.
  const ofLeader = {signal, every, unless: () => agent.leaderless};
  agent.addEventListener('change', () => { if (agent.leaderless) health.el.hidden = backups.el.hidden = true; }, {signal});

  let older = false;
  poll('operator/autopilot/state', ofLeader, result => {
    older = Boolean(result.error?.tooOld);
    if (!older) health.report(result);
  });
  // Its status 429 is that of an unhealthy cluster, unless it comes with no JSON.
  poll('operator/autopilot/health', {...ofLeader, allow: [429], unless: () => !older || agent.leaderless},
    result => health.report(result.data || result.error ? result : {error: {message: result.text}}));
  poll('operator/backup', ofLeader, result => result.error?.tooOld || backups.report(result));
  poll('operator/top', {signal, every, query: {limit: mostCallers}}, top.report);
  return {health: health.el, backups: backups.el, top: top.el};
}
