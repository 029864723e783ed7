import { attempt, byId, element, lab, notify } from './dom.js';

/** The Lab dialog, where a visitor breaks things. */
export function offerBreakage({ hosts, guests }, fillIn) {
  const choices = (names, chosen) =>
    names.map((name) => element('option', { selected: name === chosen }, name));
  byId('host').append(...choices(hosts, hosts.at(-1)));
  byId('guest').append(...choices(guests, 'worker-1'));
  byId('releases').hidden = guests.length === 0;
  byId('open-lab').onclick = () => byId('lab').showModal();

  const onTap = (selector, act) => {
    for (const button of document.querySelectorAll(selector))
      button.onclick = () => {
        byId('lab').close();
        void attempt(() => act(button.dataset));
      };
  };
  onTap('#cut-power', async () => {
    await lab('power-off', { machine: byId('host').value });
    notify(`${byId('host').value} has lost its power. An alert follows in a few seconds.`);
  });
  onTap('[data-crash]', async ({ crash }) => {
    await lab('crash', { what: crash });
    notify('shop/web is crashing. An alert follows in a few seconds.');
  });
  onTap('[data-kind]', async ({ kind }) => {
    const guest = byId('guest').value;
    const { commit } = await lab('release', { guest, kind });
    notify(`Committed a ${kind} ${guest} as ${commit.slice(0, 7)}. Send this to deploy it.`);
    fillIn(`/deploy guest:${guest}`);
  });
}
