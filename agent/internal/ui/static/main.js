// The frame around the pages: routing, the agent's pulse, datacenter and theme.
import {accessPage} from './access.js';
import {setUpAccount} from './account.js';
import {agent, learn, poll, storage} from './api.js';
import {nodePage, nodesPage, servicePage, servicesPage} from './catalog.js';
import {clusterPage} from './cluster.js';
import {h, show} from './dom.js';
import {keyPage, newKeyPage} from './editor.js';
import {folderPage} from './kv.js';
import {locksPage} from './locks.js';
import {here, href, keepPlace} from './place.js';
import {badge} from './widgets.js';

const $ = id => document.getElementById(id);
const sections = new Map([
  ['', {title: 'Cluster', page: () => clusterPage}],
  ['services', {title: 'Services', page: p => p.has('name') ? servicePage : servicesPage}],
  ['nodes', {title: 'Nodes', page: p => p.has('name') ? nodePage : nodesPage}],
  ['kv', {title: 'Key/Value', page: p => p.has('key') ? keyPage : p.has('new') ? newKeyPage : folderPage}],
  ['locks', {title: 'Locks', page: () => locksPage}],
  ['access', {title: 'Access', page: () => accessPage}],
]);
const sectionHere = () => sections.has(here().section) ? here().section : '';

let leaving, datacenters = [];

function route() {
  leaving?.abort();
  leaving = new AbortController();
  const {params, dc} = here(), section = sectionHere(), {signal} = leaving;
  const page = {params, dc, signal, remember: keepPlace(section, params, signal), href: (to, more) => href(to, {dc, ...more})};
  show($('nav'), [...sections].map(([name, {title}]) => h('a', {href: page.href(name), 'aria-current': name === section && 'page'}, title)));
  $('main').replaceChildren(...sections.get(section).page(params)(page));
  drawDatacenters();
}

function turnPage() {
  route();
  scrollTo(0, 0);
  // Arrow keys in the picker change it at each step, and must be able to go on.
  if (document.activeElement !== $('datacenter')) ($('main').querySelector('[autofocus]') ?? $('main')).focus({preventScroll: true});
}

function drawDatacenters() {
  const chosen = here().dc ?? agent.datacenter ?? datacenters[0];
  const names = [...new Set([...datacenters, chosen])].filter(Boolean).sort();
  show($('datacenter'), names.map(name => h('option', {value: name}, name)));
  $('datacenter').value = chosen;
  // The front page is always this agent's own view.
  $('datacenter').hidden = !names.length || sectionHere() === '';
}

function watchAgent() {
  const {signal} = new AbortController();
  let lastSeen, ready, warned;
  const drawPulse = () => show($('pulse'), agent.gone ? badge('bad', 'Agent gone') : ready && (
    !ready.Ready ? badge('warn', 'No leader') : ready.Reason ? badge('warn', 'Needs attention') : warned ? badge('warn', 'At risk') : badge('good', 'Ready')));
  // This route needs no token, and a stale one must not make the agent look gone.
  poll('agent/ready', {signal, every: 2000, allow: [503], as: ''}, ({data, error}) => {
    // A proxy answers for an agent that is gone; a rate limit or a blocked route does not mean that.
    const gone = error ? !error.status || error.status >= 500 : !data;
    if (!gone) lastSeen = new Date();
    $('gone').hidden = !gone;
    document.body.classList.toggle('gone', gone);
    show($('gone'), gone && [h('strong', null, 'The agent is not answering. '),
      lastSeen && `This page shows what it said at ${lastSeen.toLocaleTimeString('en-GB')}. `, 'Trying again.']);
    ready = data;
    learn({gone, leaderless: data ? !data.Ready : agent.leaderless});
    drawPulse();
  });
  poll('agent/retry-join', {signal, every: 4000}, ({data}) => {
    warned = data?.Warnings?.length > 0;
    drawPulse();
  });
  // The nearest datacenter, which comes first, is the agent's own.
  poll('catalog/datacenters', {signal, every: r => r.error ? 3000 : 15000, as: ''}, ({data}) => {
    datacenters = data ?? datacenters;
    agent.datacenter ??= data?.[0];
    drawDatacenters();
  });
  poll('agent/self', {signal, every: r => r.error ? 3000 : 60000}, ({data}) => {
    agent.datacenter = data?.Config.Datacenter ?? agent.datacenter;
    drawDatacenters();
  });
}

function setUpTheme() {
  const saved = storage('localStorage'), themes = ['auto', 'light', 'dark'];
  const apply = theme => {
    document.documentElement.dataset.theme = theme;
    $('theme').textContent = `Theme: ${theme}`;
    $('theme').onclick = () => {
      const next = themes[(themes.indexOf(theme) + 1) % themes.length];
      saved.setItem('muster.theme', next);
      apply(next);
    };
  };
  apply(saved.getItem('muster.theme') ?? 'auto');
}

$('skip').onclick = () => $('main').focus();
$('datacenter').onchange = event => { location.hash = href(sectionHere(), {dc: event.target.value}); };
addEventListener('hashchange', turnPage);
agent.addEventListener('token', turnPage);
addEventListener('keydown', event => {
  const search = document.querySelector('.search');
  if (event.key !== '/' || event.ctrlKey || event.metaKey || !search || event.target.matches('input, textarea, select')) return;
  event.preventDefault();
  search.focus();
});

setUpTheme();
setUpAccount();
watchAgent();
route();
