import { byId, element, lab, notify } from './dom.js';
import { refreshTimes } from './markdown.js';
import { drawMessage, EPHEMERAL } from './message.js';
import { starters, suggestionsFor } from './suggestions.js';

const POLL_MS = 400;
const WELCOME =
  'This page stands in for Discord. The bot and the cluster behind it are real. Start with /etcd status. Then tap Lab to publish a good or a broken release, and deploy it. Switch user to see what each role may do.';

const about = await lab('about');
const users = Object.values(about.users);
const me = () => about.users[byId('user').value];
const input = byId('text');

let place = about.channel;
let messages = await lab('messages');
const seen = new Set(messages.map(({ id }) => id));
/** Unchanged messages keep their elements, so a tap is never lost to a redraw. */
let drawn = new Map();

async function attempt(action) {
  notify('');
  try {
    await action();
  } catch (error) {
    notify(error.message);
  }
}

function goTo(channel) {
  place = channel;
  draw(true);
}

function askInModal(modal) {
  const [field] = modal.components[0].components;
  byId('modal-title').textContent = modal.title;
  byId('modal-label').textContent = field.label;
  Object.assign(byId('typed'), { value: '', placeholder: field.placeholder ?? '' });
  const dialog = Object.assign(byId('modal'), { returnValue: '' });
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === 'submit' ? byId('typed').value : undefined);
  });
}

function press(message, label) {
  return attempt(async () => {
    const target = { user: me().username, messageId: message.id };
    const { modal } = await lab('press', { ...target, label });
    const typed = modal && (await askInModal(modal));
    if (typed) await lab('modal', { ...target, modal, typed });
  });
}

/** A phone would show a notification. */
function drawPing() {
  const ping = messages.findLast(
    ({ id, mentions }) => !seen.has(id) && mentions.some((user) => user.id === me().id),
  );
  const text = ping && `🔔 ${ping.content.split('\n')[0].replace(/[*\\]/g, '')}`;
  Object.assign(byId('ping'), { hidden: !ping, textContent: text, onclick: () => goTo(ping.channel_id) });
}

function draw(toTheEnd = false) {
  const list = byId('messages');
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 60;
  const isMine = ({ flags, interaction_metadata }) =>
    !(flags & EPHEMERAL) || interaction_metadata.user.id === me().id;
  const shown = messages.filter((message) => message.channel_id === place && isMine(message));
  const before = drawn;
  drawn = new Map(
    shown.map((message) => {
      seen.add(message.id);
      const replies = messages.filter(({ channel_id }) => channel_id === message.id).length;
      const key = JSON.stringify([message, replies, me().id]);
      return [
        key,
        before.get(key) ??
          drawMessage(message, { me: me(), users, replies, onPress: press, onOpenThread: goTo }),
      ];
    }),
  );
  if (place === about.channel)
    drawn = new Map([
      ['welcome', before.get('welcome') ?? element('p', { className: 'welcome' }, WELCOME)],
      ...drawn,
    ]);

  const wanted = [...drawn.values()];
  for (const child of [...list.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((node, index) => {
    if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
  });
  byId('place').textContent = messages.find(({ id }) => id === place)?.thread?.name ?? '# cluster';
  byId('back').hidden = place === about.channel;
  if (toTheEnd) void suggest();
  drawPing();
  refreshTimes();
  if (toTheEnd || isAtEnd) list.scrollTop = list.scrollHeight;
}

function fillIn(text) {
  input.value = text;
  input.focus();
  void suggest();
}

async function suggest() {
  const text = input.value;
  const idle = place === about.channel ? starters(about) : [];
  const suggestions = text ? await suggestionsFor(text, about, me().username).catch(() => []) : idle;
  if (text !== input.value) return;
  byId('suggestions').className = text ? 'list' : '';
  byId('suggestions').replaceChildren(
    ...suggestions.map(({ label, detail, text: filled }) =>
      element(
        'button',
        { type: 'button', onclick: () => fillIn(filled) },
        label,
        detail && element('span', { className: 'faint' }, detail),
      ),
    ),
  );
}

byId('user').append(...users.map(({ username }) => element('option', {}, username)));
byId('guest').append(
  ...about.guests.map((guest) => element('option', { selected: guest === 'worker-1' }, guest)),
);
byId('open-lab').hidden = about.guests.length === 0;
byId('user').onchange = () => draw(true);
byId('back').onclick = () => goTo(about.channel);
byId('open-lab').onclick = () => byId('lab').showModal();
input.oninput = suggest;
input.onkeydown = (event) => {
  if (event.key !== 'Tab' || event.shiftKey || !input.value || !byId('suggestions').firstChild) return;
  event.preventDefault();
  byId('suggestions').firstChild.click();
};

byId('composer').onsubmit = (event) => {
  event.preventDefault();
  void attempt(async () => {
    await lab('command', { user: me().username, text: input.value, channel: place });
    input.value = '';
    draw(true);
  });
};

for (const button of document.querySelectorAll('[data-kind]')) {
  button.onclick = () =>
    attempt(async () => {
      const [guest, { kind }] = [byId('guest').value, button.dataset];
      byId('lab').close();
      const { commit } = await lab('release', { guest, kind });
      notify(`Published a ${kind} ${guest} as ${commit.slice(0, 7)}. Send this to deploy it.`);
      fillIn(`/deploy guest:${guest}`);
    });
}

draw(true);
setInterval(async () => {
  try {
    messages = await lab('messages');
    draw();
  } catch {
    notify('The lab has stopped.');
  }
}, POLL_MS);
