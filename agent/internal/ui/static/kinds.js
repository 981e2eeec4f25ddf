// The kinds of ACL object: their routes, their columns and their fields.
import {tokenName} from './account.js';
import {h} from './dom.js';
import {badge, count, tags, when} from './widgets.js';

const words = text => text.split(/[\s,]+/).filter(Boolean);
const entries = text => text.split(/\s+/).filter(Boolean).map(entry => entry.split(':'));
const spell = (list, parts) => (list ?? []).map(item => parts(item).map(part => String(part ?? '')).join(':').replace(/:+$/, '')).join(' ');

// A field is one control that holds text. write turns the object's value into that, and read turns it back.
// One that is `fixed` is set when the object is made, and `suggest` is the route that lists what it may name.
const description = {key: 'Description', label: 'Description'};
const name = {key: 'Name', label: 'Name', hint: 'letters, digits, - and _', required: true};
const links = (key, suggest) => ({
  key, label: key, hint: 'names, separated by spaces', suggest, write: list => spell(list, l => [l.Name]), read: text => words(text).map(Name => ({Name})),
});
const privileges = [
  {
    key: 'ServiceIdentities', label: 'Service identities', hint: 'such as web db:dc1,dc2',
    write: list => spell(list, id => [id.ServiceName, id.Datacenters]),
    read: text => entries(text).map(([ServiceName, dcs = '']) => ({ServiceName, Datacenters: words(dcs)})),
  }, {
    key: 'NodeIdentities', label: 'Node identities', hint: 'such as web-1:dc1',
    write: list => spell(list, id => [id.NodeName, id.Datacenter]), read: text => entries(text).map(([NodeName, Datacenter]) => ({NodeName, Datacenter})),
  }, {
    key: 'TemplatedPolicies', label: 'Templated policies', hint: 'such as builtin/dns builtin/service:web:dc1',
    write: list => spell(list, t => [t.TemplateName, t.TemplateVariables?.name, t.Datacenters]),
    read: text => entries(text).map(([TemplateName, name, dcs = '']) => ({TemplateName, TemplateVariables: {name}, Datacenters: words(dcs)})),
  },
];

const held = o => [
  ...(o.Policies ?? []).map(l => l.Name), ...(o.Roles ?? []).map(l => `role ${l.Name}`), ...(o.ServiceIdentities ?? []).map(id => `service ${id.ServiceName}`),
  ...(o.NodeIdentities ?? []).map(id => `node ${id.NodeName}`), ...(o.TemplatedPolicies ?? []).map(t => `${t.TemplateName} ${t.TemplateVariables?.name ?? ''}`.trim())];
const expiry = t => t.ExpirationTime && (new Date(t.ExpirationTime) < new Date() ? badge('bad', 'expired') : `expires ${when(t.ExpirationTime)}`);
const builtIn = id => id.startsWith('00000000-0000-0000-0000-0000000000');
const bound = r => `${r.BindType} ${r.BindName}${r.BindVars?.name ? ` ${r.BindVars.name}` : ''}`;

// loss says what goes with a deleted object, given a function that reads a route.
export const kinds = {
  tokens: {
    title: 'Tokens', noun: 'token', one: 'acl/token', all: 'acl/tokens', id: 'AccessorID', name: tokenName, permanent: t => builtIn(t.AccessorID),
    columns: ['Has', 'Notes'], cells: t => [tags(held(t)), h('span.tags.muted', null, t.Local && tags(['local']), t.AuthMethod && tags([`from ${t.AuthMethod}`]), expiry(t))],
    text: t => [t.Description, t.AuthMethod, ...held(t)],
    facts: t => [['AccessorID', h('code', null, t.AccessorID)], ['Created', when(t.CreateTime)], ['Expires', t.ExpirationTime && when(t.ExpirationTime)], ['Auth method', t.AuthMethod]],
    fields: [
      description, links('Policies', 'acl/policies'), links('Roles', 'acl/roles'), ...privileges,
      {key: 'Local', label: 'Valid in', fixed: true, options: ['all datacenters', 'this datacenter'], write: on => on ? 'this datacenter' : 'all datacenters', read: text => text === 'this datacenter'},
      {key: 'ExpirationTTL', label: 'Lifetime', hint: 'such as 24h; empty for ever', fixed: true, onlyNew: true},
    ],
    loss: async (t, get) => (await get('acl/token/self').catch(() => null))?.AccessorID === t.AccessorID
      ? 'This is the token that you are using. You will lose your access.' : 'Whoever uses it loses access at once.',
  },
  policies: {
    title: 'Policies', noun: 'policy', nouns: 'policies', one: 'acl/policy', all: 'acl/policies', id: 'ID', name: p => p.Name, permanent: p => builtIn(p.ID),
    columns: ['Description', 'Datacenters'], cells: p => [p.Description, p.Datacenters?.length ? tags(p.Datacenters) : h('span.muted', null, 'all datacenters')],
    text: p => [p.Description], facts: p => [['ID', h('code', null, p.ID)]],
    fields: [name, description, {key: 'Rules', label: 'Rules', hint: 'such as key_prefix "app/" { policy = "read" }', rows: 14, checked: true},
      {key: 'Datacenters', label: 'Datacenters', hint: 'empty for all', write: list => (list ?? []).join(' '), read: words}],
    loss: async (p, get) => `${count((await get('acl/tokens', {policy: p.ID})).length, 'token')} and ${count((await get('acl/roles', {policy: p.ID})).length, 'role')} ` +
      'will lose its rules, those that deny included.',
  },
  roles: {
    title: 'Roles', noun: 'role', one: 'acl/role', all: 'acl/roles', id: 'ID', name: r => r.Name,
    columns: ['Description', 'Has'], cells: r => [r.Description, tags(held(r))], text: r => [r.Description, ...held(r)], facts: r => [['ID', h('code', null, r.ID)]],
    fields: [name, description, links('Policies', 'acl/policies'), ...privileges],
    loss: async (r, get) => `${count((await get('acl/tokens', {role: r.ID})).length, 'token')} will lose it.`,
  },
  methods: {
    title: 'Auth methods', noun: 'auth method', one: 'acl/auth-method', all: 'acl/auth-methods', id: 'Name', name: m => m.Name,
    columns: ['Type', 'Description'], cells: m => [tags([m.Type]), m.Description || m.DisplayName], text: m => [m.Type, m.DisplayName, m.Description],
    facts: (m, page) => [['Binding rules', h('a', {href: page.href('access', {kind: 'rules', q: m.Name})}, 'Show them')]],
    fields: [
      {...name, fixed: true}, {key: 'Type', label: 'Type', fixed: true, options: ['jwt', 'kubernetes', 'aws-iam']}, {key: 'DisplayName', label: 'Display name'}, description,
      {key: 'MaxTokenTTL', label: 'Lifetime of its tokens', hint: 'such as 1h; empty for ever', read: text => text || undefined},
      {key: 'TokenLocality', label: 'Its tokens are', options: ['local', 'global'], write: value => value || 'local'},
      {
        key: 'Config', label: 'Configuration', hint: 'JSON', rows: 12, write: config => config ? JSON.stringify(config, null, 2) : '', read: text => JSON.parse(text || '{}'),
        secret: config => Object.keys(config ?? {}).some(key => /^serviceaccountjwt$/i.test(key.replaceAll('_', ''))),
      },
    ],
    loss: async (m, get) => `Its ${count((await get('acl/binding-rules', {authmethod: m.Name})).length, 'binding rule')} and the ` +
      `${count((await get('acl/tokens', {authmethod: m.Name})).length, 'token')} that it gave out will be deleted too.`,
  },
  rules: {
    title: 'Binding rules', noun: 'binding rule', one: 'acl/binding-rule', all: 'acl/binding-rules', id: 'ID', name: r => r.Description || bound(r),
    columns: ['Auth method', 'Gives', 'When'], cells: r => [r.AuthMethod, h('code', null, bound(r)), r.Selector ? h('code', null, r.Selector) : h('span.muted', null, 'always')],
    text: r => [r.AuthMethod, bound(r), r.Selector], facts: r => [['ID', h('code', null, r.ID)]],
    fields: [
      {key: 'AuthMethod', label: 'Auth method', fixed: true, required: true, suggest: 'acl/auth-methods'}, description,
      {key: 'Selector', label: 'Selector', hint: 'empty for every login'},
      {key: 'BindType', label: 'Gives', options: ['service', 'node', 'role', 'policy', 'templated-policy', 'join']},
      {key: 'BindName', label: 'Named', hint: 'may hold attributes, such as ${value.app}', required: true},
      {key: 'BindVars', label: 'The template’s name variable', hint: 'only for templated-policy', write: vars => vars?.name ?? vars?.Name ?? '', read: text => text ? {Name: text} : undefined},
    ],
    loss: async () => 'Tokens that it has already given out keep what they have.',
  },
};
