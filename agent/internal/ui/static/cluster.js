// The front page: how this agent's cluster is forming. The agent answers all of it alone, with no leader.
import {poll} from './api.js';
import {h, show} from './dom.js';
import {picture} from './picture.js';
import {serverPanels} from './servers.js';
import {badge, capped, count, facts, failure, finding, fix, heading, note} from './widgets.js';

const states = {
  disabled: ['plain', 'Not looking for a cluster'],
  searching: ['busy', 'Searching for servers'],
  awaiting_quorum: ['busy', 'Waiting for quorum'],
  bootstrapping: ['busy', 'Founding the cluster'],
  attesting: ['busy', 'Proving its identity to the servers'],
  joined: ['good', 'Joined'],
  failed: ['bad', 'Gave up joining'],
};
const mostListed = 8;
const describe = (state, reason) => reason === 'quorum_lost' ? ['bad', 'Quorum lost'] : states[state] ?? ['plain', state];
const duration = ns => ns < 1e6 ? 'under 1 ms' : ns < 1e9 ? `${Math.round(ns / 1e6)} ms` : `${(ns / 1e9).toFixed(1)} s`;
const changes = {lost: ['bad', 'is out of reach'], arrived: ['good', 'is in reach'], leads: ['busy', 'is the leader']};

function progress(join) {
  const want = join.ServersExpected, have = join.ServersAlive;
  if (!want) return h('p', null, `${count(have, 'server')} in sight`);
  const text = have > want ? `${have} servers alive` : `${have} of ${count(want, 'server')} alive`;
  return h('div.progress', null,
    h('p', null, h('b', null, text), !join.ClusterID && h('span.muted', null, `founding needs ${want > 1 ? 'all ' : ''}${want}`)),
    h('div.bar', {role: 'progressbar', 'aria-label': 'Servers alive', 'aria-valuenow': Math.min(have, want), 'aria-valuemax': want, 'aria-valuetext': text},
      Array.from({length: Math.min(want, 50)}, (_, i) => h(i < have ? 'i.on' : 'i'))));
}

function summary(join, self, wan) {
  const leaderless = !wan && join.State === 'joined' && !join.Leader, problem = join.Diagnosis.Reason && join.Diagnosis;
  const atRisk = join.State === 'joined' && (problem || join.Warnings?.length > 0) && problem.Reason !== 'quorum_lost';
  const [tone, title] = leaderless ? ['warn', 'Joined, with no leader'] : atRisk ? ['warn', problem ? 'Joined, with a problem' : 'Joined, but at risk'] : describe(join.State, join.Diagnosis.Reason);
  const others = [...(join.Findings ?? []).filter(f => f.Reason !== join.Diagnosis.Reason), ...join.Notices ?? []];
  const joined = join.State === 'joined', next = join.NextAttemptIn >= 0 && (join.NextAttemptIn < 1e9 ? 'now' : `in ${Math.round(join.NextAttemptIn / 1e9)} s`);
  return h('div.summary', null,
    h(`h2.state.${tone}`, {'aria-live': 'polite'}, title),
    progress(join),
    problem ? finding(tone === 'bad' ? 'bad' : 'warn', problem) : fix(join.Diagnosis.Hint),
    join.Waiting && h('p', null, h('b', null, 'Waiting for '), join.Waiting),
    (join.Warnings ?? []).map(f => finding('warn', f)),
    others.map(f => finding('plain', f)),
    facts([
      ['This agent', self && `${self.Config.NodeName} (${self.Config.Server ? 'server' : 'client'})`],
      ['Datacenter', self?.Config.Datacenter],
      ['Leader', !wan && (join.Leader || 'none')],
      ['Attempts', String(join.Attempts)],
      ['Next attempt', !joined && next],
    ]),
    joined && next && h('p.muted', null, `It asks its sources again ${next}. That is routine: it is how new servers, or a second cluster, are noticed.`),
    join.ClusterID && facts([['Cluster ID', h('code', null, join.ClusterID)], ['Version', self?.Config.MusterVersion]]));
}

function address(a, joined, lost) {
  // A joined agent stops dialling, so an address that did not answer then may be well by now.
  const outdated = joined && ['refused', 'timeout'].includes(a.Failure?.Reason);
  const [tone, word, text] = outdated ? ['plain', a.Failure.Reason, 'when last dialled']
    : a.Failure ? ['bad', a.Failure.Reason, a.Failure.Detail]
    : lost.has(a.Node) ? ['bad', 'out of reach', `${a.Node}, which answered when last dialled`]
    : a.Self ? ['plain', 'this agent'] : a.Tried ? ['good', 'reached', a.Node] : ['plain', 'not dialled'];
  return h('li', null, h('code', null, a.Addr), badge(tone, word), h('span.muted', {title: a.Failure?.Hint}, text));
}

function source(s, joined, lost) {
  const isWell = a => !a.Failure && !lost.has(a.Node), addresses = (s.Addresses ?? []).toSorted((a, b) => isWell(a) - isWell(b));
  return h('li.source', null,
    h('div.line', null, h('code.name', null, s.Source),
      h('span.muted', null, !s.Lookups ? 'looking up…' : `${s.Failure ? 'failed' : `found ${addresses.length}`} in ${duration(s.Took)}`)),
    s.Query && !s.Source.includes(s.Query) && h('p.muted', null, s.Query),
    s.Failure && finding('bad', s.Failure),
    h('ul.addresses', null, capped(addresses, mostListed, a => address(a, joined, lost)),
      capped(s.Skipped ?? [], mostListed, k => h('li', null, h('code', null, k.Name), badge('plain', 'skipped'), h('span.muted', null, k.Why)))));
}

function moment(e) {
  const time = new Date(e.Time), today = time.toDateString() === new Date().toDateString();
  return h('time.muted', {datetime: e.Time}, e.Attempts > 0 && `attempt ${e.Attempts} · `, today ? time.toLocaleTimeString('en-GB') : time.toLocaleString('en-GB'));
}

function event(e) {
  const [tone, title] = describe(e.State, e.Reason);
  return h(`li.${e.Reason && tone !== 'bad' ? 'warn' : tone}`, {'data-key': e.Time},
    h('div.line', null, h('span', null, h('b', null, title), ' ', e.Reason && h('code.tag', null, e.Reason)), moment(e)),
    h(e.Detail ? 'p' : 'p.muted', null, e.Detail || `${count(e.ServersAlive, 'server')} alive`), e.Reason && fix(e.Hint));
}

function serverEvent(e) {
  const [tone, text] = changes[e.Change] ?? ['plain', e.Change];
  return h(`li.${tone}`, {'data-key': `${e.Time} ${e.Server}`}, h('div.line', null, h('span', null, h('b', null, e.Server), ` ${text}`), moment(e)));
}

// lostMembers names those that are gone. The agent knows that of a server some seconds before gossip does.
function lostMembers(join, members) {
  const lost = new Set(members.filter(m => m.Status !== 1).map(m => m.Name));
  const latest = new Map((join.ServerEvents ?? []).filter(e => e.Change !== 'leads').map(e => [e.Server, e.Change]));
  for (const [name, change] of latest) if (change === 'lost') lost.add(name);
  return lost;
}

export function clusterPage(page) {
  const wan = page.params.has('wan'), query = wan ? {wan: 1} : {}, {signal} = page;
  const pools = h('nav.tabs', {'aria-label': 'Gossip pool'}), status = h('div.status', {role: 'status'}, h('p.muted', null, 'Loading…'));
  const words = h('div'), drawing = h('div'), sources = h('section.card'), timeline = h('section.card');
  const {health, backups, top} = wan ? {} : serverPanels(page);
  const content = h('div.cluster', {hidden: true}, h('section.card.hero', null, words, drawing), health, h('div.stack', null, sources, backups), timeline, top);
  let join, self, members = {data: []}, drawn;

  function draw() {
    if (!join) return;
    const lost = lostMembers(join, members.data ?? []);
    const events = [...join.Timeline ?? [], ...join.ServerEvents ?? []].sort((a, b) => new Date(a.Time) - new Date(b.Time));
    show(words, summary(join, self, wan));
    show(sources, h('h2', null, 'Sources'), join.Sources?.length
      ? h('ul', null, join.Sources.map(s => source(s, join.State === 'joined', lost)))
      : h('p.muted', null, h('code', null, join.Setting), ' is not set, so this agent looks for nobody.'));
    show(timeline, h('h2', null, 'Timeline'),
      h('ol.timeline', {tabindex: 0, 'aria-label': 'Timeline, newest first'}, events.toReversed().map(e => e.Change ? serverEvent(e) : event(e))));
    const name = self && (wan ? `${self.Config.NodeName}.${self.Config.Datacenter}` : self.Config.NodeName);
    const view = {expected: wan ? 0 : join.ServersExpected, inReach: wan ? null : join.ServersAlive, leader: join.Leader, self: name, wan, lost: [...lost]};
    // A thousand dots are not worth drawing again every second.
    if (drawn?.members === members && drawn.view === JSON.stringify(view)) return;
    drawn = {members, view: JSON.stringify(view)};
    show(drawing, members.error ? failure(members.error, 'node:read')
      : members.index !== undefined && !members.data.length ? h('div.empty', null, 'Your token may not see the members. That takes ', h('code', null, 'node:read'), '.')
      : picture(members.data, view));
  }

  poll('agent/retry-join', {query, signal, every: 1000}, ({data, error}) => {
    show(status, error && error.status !== 0 && (error.status === 403 ? [failure(error, 'agent:read'), h('p.muted', null, "While there is no leader, sign in with the agent's recovery token.")]
      : note('bad', 'The agent could not tell its status', h('p', null, error.message), error.status >= 500 && fix("with ACLs on and no leader, sign in with the agent's recovery token"))));
    if (error?.status === 0) return;
    content.hidden = !data;
    join = data;
    draw();
  });
  poll('agent/members', {query, signal, every: r => r.data?.length > 200 ? 5000 : 1000}, result => {
    if (result.error?.status !== 0) members = result;
    draw();
  });
  poll('agent/self', {signal, every: r => r.error ? 1000 : 30000}, ({data}) => {
    self = data ?? self;
    show(pools, (wan || self?.Stats.serf_wan) && [
      h('a', {href: page.href(''), 'aria-current': !wan && 'page'}, 'LAN'), h('a', {href: page.href('', {wan: 1}), 'aria-current': wan && 'page'}, 'WAN')]);
    draw();
  });
  return [heading('Cluster', [], pools), status, content];
}
