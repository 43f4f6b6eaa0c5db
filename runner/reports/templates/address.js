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

// A word that is typed into `box` makes one step for Back, not one for each letter.
function choose(changes, box = null) {
  for (const [name, value] of Object.entries(changes)) value ? chosen.set(name, value) : chosen.delete(name);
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

function scrollToChoice() {
  const names = [...chosen.keys()];
  const section = names.every((name) => name.startsWith("exception")) ? "#exceptions" : "#tests";
  if (names.length) (one(".tests > .open:not([hidden])") ?? one(section)).scrollIntoView();
}

function followAddress() {
  document.addEventListener("input", ({ target }) => {
    if (target.dataset.state) choose({ [target.dataset.state]: target.value }, target.type === "search" ? target : null);
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (!link.hash.includes("=")) return one(link.hash).scrollIntoView();
    history.pushState(null, "", link.hash);
    readAddress();
    scrollToChoice();
  });
  addEventListener("popstate", readAddress);
  readAddress();
  scrollToChoice();
}
