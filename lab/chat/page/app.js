import { offerBreakage } from './breakage.js';
import { attempt, byId, element, lab, notify } from './dom.js';
import { firstLineOf, refreshTimes } from './markdown.js';
import { drawMessage, EPHEMERAL, pings } from './message.js';
import { starters, suggestionsFor } from './suggestions.js';

const POLL_MS = 400;
const STOPPED = 'The lab has stopped.';
const WELCOME =
  'This page stands in for Discord. The bot and the cluster behind it are real. Start with /status. Then tap Lab to cut a host’s power, crash an app or commit a release. Switch user to see what each role may do.';

const about = await lab('about');
const users = Object.values(about.users);
const me = () => about.users[byId('user').value];
const input = byId('text');

const placeInUrl = () => location.hash.slice(1) || about.channel;
let place = placeInUrl();
let messages = await lab('messages');
const seen = new Set(messages.map(({ id }) => id));
/** Unchanged messages keep their elements, so a tap is never lost to a redraw. */
let drawn = new Map();

/** The place is in the URL, so that a phone's Back leaves a thread and not the page. */
function goTo(channel) {
  if (channel !== place) history.pushState(null, '', channel === about.channel ? '/' : `#${channel}`);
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
  const ping = messages.findLast((message) => !seen.has(message.id) && pings(message, me(), about));
  const text = ping && `🔔 ${firstLineOf(ping.content)}`;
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
      const answered = messages.find(({ id }) => id === message.message_reference?.message_id)?.content;
      const key = JSON.stringify([message, replies, answered, me().id]);
      return [
        key,
        before.get(key) ??
          drawMessage(message, { me: me(), about, replies, answered, onPress: press, onOpenThread: goTo }),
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
byId('user').value = sessionStorage.getItem('user') ?? 'admin';
byId('user').onchange = () => {
  sessionStorage.setItem('user', byId('user').value);
  draw(true);
};
window.onpopstate = () => {
  place = placeInUrl();
  draw(true);
};
byId('back').onclick = () => goTo(about.channel);
input.oninput = suggest;
input.onkeydown = (event) => {
  if (event.key !== 'Tab' || event.shiftKey || !input.value || !byId('suggestions').firstChild) return;
  event.preventDefault();
  byId('suggestions').firstChild.click();
};

byId('composer').onsubmit = (event) => {
  event.preventDefault();
  if (!input.value.trim() || byId('send').disabled) return;
  byId('send').disabled = true;
  void attempt(async () => {
    await lab('command', { user: me().username, text: input.value, channel: place });
    input.value = '';
    draw(true);
  }).finally(() => {
    byId('send').disabled = false;
  });
};

offerBreakage(about, fillIn);
draw(true);
setInterval(async () => {
  try {
    messages = await lab('messages');
    if (byId('notice').textContent === STOPPED) notify('');
    draw();
  } catch {
    notify(STOPPED);
  }
}, POLL_MS);
