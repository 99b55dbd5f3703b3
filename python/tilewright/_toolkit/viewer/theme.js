// Light or dark: the system's choice, until the user makes one.

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const BLOCK_COLOURS = 8;

function use(theme) {
  root.dataset.theme = theme;
  dispatchEvent(new Event("themechange"));
}

export function followSystemTheme() {
  const follow = () => use(prefersDark.matches ? "dark" : "light");
  prefersDark.addEventListener("change", follow);
  follow();
}

export const toggleTheme = () => use(root.dataset.theme === "dark" ? "light" : "dark");

/** The name of a CSS variable. A block has the same colour in every tab. */
export const blockVariable = (block) => (block >= 0 ? `--block-${block % BLOCK_COLOURS}` : "--scalar");
export const blockColour = (block) => `var(${blockVariable(block)})`;

export const valueOf = (variable) => getComputedStyle(root).getPropertyValue(variable).trim();
