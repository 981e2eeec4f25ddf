// The front page: how this agent's cluster is forming. The agent answers all of it alone, with no leader.
import {poll} from './api.js';
import {h, show} from './dom.js';
import {picture} from './picture.js';
import {badge, count, facts, failure, heading, note} from './widgets.js';

const states = {
  disabled: ['plain', 'Not looking for a cluster'],
  searching: ['busy', 'Searching for servers'],
  awaiting_quorum: ['busy', 'Waiting for quorum'],
  bootstrapping: ['busy', 'Founding the cluster'],
  joined: ['good', 'Joined'],
  failed: ['bad', 'Gave up joining'],
};
const mostListed = 8;
const describe = (state, reason) => reason === 'quorum_lost' ? ['bad', 'Quorum lost'] : states[state] ?? ['plain', state];
const duration = ns => ns < 1e6 ? 'under 1 ms' : ns < 1e9 ? `${Math.round(ns / 1e6)} ms` : `${(ns / 1e9).toFixed(1)} s`;
const fix = hint => hint && h('p.fix', null, h('b', null, 'Fix '), hint);
const finding = (tone, f) => note(tone, h('code', null, f.Reason), h('p', null, f.Detail), fix(f.Hint));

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
  const [tone, title] = leaderless ? ['warn', 'Joined, with no leader'] : describe(join.State, join.Diagnosis.Reason);
  const others = [...(join.Findings ?? []).filter(f => f.Reason !== join.Diagnosis.Reason), ...join.Warnings ?? [], ...join.Notices ?? []];
  return h('div.summary', null,
    h(`h2.state.${tone}`, {'aria-live': 'polite'}, title),
    progress(join),
    problem ? finding(tone === 'bad' ? 'bad' : 'warn', problem) : fix(join.Diagnosis.Hint),
    join.Waiting && h('p', null, h('b', null, 'Waiting for '), join.Waiting),
    others.map(f => finding('plain', f)),
    facts([
      ['This agent', self && `${self.Config.NodeName} (${self.Config.Server ? 'server' : 'client'})`],
      ['Datacenter', self?.Config.Datacenter],
      ['Leader', !wan && (join.Leader || 'none')],
      ['Attempts', String(join.Attempts)],
      ['Next attempt', join.NextAttemptIn >= 0 && (join.NextAttemptIn < 1e9 ? 'now' : `in ${Math.round(join.NextAttemptIn / 1e9)} s`)],
    ]),
    join.ClusterID && facts([['Cluster ID', h('code', null, join.ClusterID)], ['Version', self?.Config.MusterVersion]]));
}

function address(a, joined) {
  // A joined agent stops dialling, so an address that did not answer then may be well by now.
  const outdated = joined && ['refused', 'timeout'].includes(a.Failure?.Reason);
  const [tone, word, text] = outdated ? ['plain', a.Failure.Reason, 'when last dialled']
    : a.Failure ? ['bad', a.Failure.Reason, a.Failure.Detail]
    : a.Self ? ['plain', 'this agent'] : a.Tried ? ['good', 'reached', a.Node] : ['plain', 'not dialled'];
  return h('li', null, h('code', null, a.Addr), badge(tone, word), h('span.muted', {title: a.Failure?.Hint}, text));
}

function capped(items, draw) {
  return [items.slice(0, mostListed).map(draw), items.length > mostListed && h('li.muted', null, `and ${items.length - mostListed} more`)];
}

function source(s, joined) {
  const addresses = (s.Addresses ?? []).toSorted((a, b) => !a.Failure - !b.Failure);
  return h('li.source', null,
    h('div.line', null, h('code.name', null, s.Source),
      h('span.muted', null, !s.Lookups ? 'looking up…' : `${s.Failure ? 'failed' : `found ${addresses.length}`} in ${duration(s.Took)}`)),
    s.Query && !s.Source.includes(s.Query) && h('p.muted', null, s.Query),
    s.Failure && finding('bad', s.Failure),
    h('ul.addresses', null, capped(addresses, a => address(a, joined)),
      capped(s.Skipped ?? [], k => h('li', null, h('code', null, k.Name), badge('plain', 'skipped'), h('span.muted', null, k.Why)))));
}

function event(e) {
  const [tone, title] = describe(e.State, e.Reason), time = new Date(e.Time);
  const today = time.toDateString() === new Date().toDateString();
  return h(`li.${e.Reason && tone !== 'bad' ? 'warn' : tone}`, {'data-key': e.Time},
    h('div.line', null, h('span', null, h('b', null, title), ' ', e.Reason && h('code.tag', null, e.Reason)),
      h('time.muted', {datetime: e.Time}, e.Attempts > 0 && `attempt ${e.Attempts} · `, today ? time.toLocaleTimeString('en-GB') : time.toLocaleString('en-GB'))),
    h(e.Detail ? 'p' : 'p.muted', null, e.Detail || `${count(e.ServersAlive, 'server')} alive`), e.Reason && fix(e.Hint));
}

export function clusterPage(page) {
  const wan = page.params.has('wan'), query = wan ? {wan: 1} : {}, {signal} = page;
  const pools = h('nav.tabs', {'aria-label': 'Gossip pool'}), status = h('div.status', {role: 'status'}, h('p.muted', null, 'Loading…'));
  const words = h('div'), drawing = h('div'), sources = h('section.card'), timeline = h('section.card');
  const content = h('div.cluster', {hidden: true}, h('section.card.hero', null, words, drawing), sources, timeline);
  let join, self, members = {data: []}, drawn;

  function draw() {
    if (!join) return;
    show(words, summary(join, self, wan));
    show(sources, h('h2', null, 'Sources'), join.Sources?.length
      ? h('ul', null, join.Sources.map(s => source(s, join.State === 'joined')))
      : h('p.muted', null, h('code', null, join.Setting), ' is not set, so this agent looks for nobody.'));
    show(timeline, h('h2', null, 'Timeline'),
      h('ol.timeline', {tabindex: 0, 'aria-label': 'Timeline, newest first'}, (join.Timeline ?? []).toReversed().map(event)));
    const name = self && (wan ? `${self.Config.NodeName}.${self.Config.Datacenter}` : self.Config.NodeName);
    const view = {expected: wan ? 0 : join.ServersExpected, inReach: wan ? null : join.ServersAlive, leader: join.Leader, self: name};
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
