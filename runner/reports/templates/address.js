"use strict";

// What the reader has chosen lives in the address, after the #. Controls write it, and the page is drawn from it,
// so a reload, Back and a pasted link all show the same thing.

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

const painters = [];
let chosen = new URLSearchParams();
let typingIn = null;

const choice = (name) => chosen.get(name) ?? "";

function paint() {
  for (const painter of painters) painter();
  for (const control of all("[data-state]")) {
    if (control.value !== choice(control.dataset.state)) control.value = choice(control.dataset.state);
  }
}

// Choices that would go on narrowing the rows, unseen, after a change of the one that they were made under.
const MADE_UNDER = {
  test: ["rows", "status", "order", "page"],
  search: ["rows", "status", "page"],
  rows: ["page"],
  status: ["page"],
  order: ["page"],
};

// A word that is typed into `box` makes one step for Back, not one for each letter.
function choose(name, value, box = null) {
  for (const other of MADE_UNDER[name] ?? []) chosen.delete(other);
  value ? chosen.set(name, value) : chosen.delete(name);
  paint();
  history[box && box === typingIn ? "replaceState" : "pushState"](null, "", `#${chosen}`);
  typingIn = box;
}

// An order is a column's name, with a minus for descending.
function readOrder(order) {
  return order.startsWith("-") ? { name: order.slice(1), sign: -1 } : { name: order, sign: 1 };
}

function markOrder(header, order) {
  const { name, sign } = readOrder(order);
  if (name === header.dataset.name) header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  else header.removeAttribute("aria-sort");
}

function readAddress() {
  chosen = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of [...chosen]) if (!value) chosen.delete(name);
  typingIn = null;
  paint();
}

// Takes the keyboard and screen readers along, so that Tab goes on from there.
function goTo(place) {
  const start = one("h2, [aria-expanded]", place);
  if (start.matches("h2")) start.tabIndex = -1;
  place.scrollIntoView();
  start.focus({ preventScroll: true });
}

function goToChoice() {
  const names = [...chosen.keys()];
  const section = names.every((name) => name.startsWith("exception")) ? "#exceptions" : "#tests";
  if (names.length) goTo(one(".tests > .open:not([hidden])") ?? one(section));
}

function followAddress() {
  const followed = [];
  document.addEventListener("input", ({ target }) => {
    if (target.dataset.state) choose(target.dataset.state, target.value, target.type === "search" ? target : null);
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // Every link is a step for Back. One to a section keeps the choices.
    const isSection = !link.hash.includes("=");
    history.replaceState({ link: followed.push(link) - 1 }, "");
    history.pushState(null, "", isSection ? location.href : link.hash);
    readAddress();
    isSection ? goTo(one(link.hash)) : goToChoice();
  });
  addEventListener("popstate", ({ state }) => {
    readAddress();
    followed[state?.link]?.focus({ preventScroll: true });
  });
  readAddress();
  goToChoice();
}
