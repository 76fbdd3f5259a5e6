// Optional enhancements: signing in from a link, local times, copy buttons and live refresh.

const MIN_REFRESH_INTERVAL_MS = 2000;
const MAX_REFRESH_INTERVAL_MS = 30_000;

// Removes a link's token from the address bar and the history, and exchanges it for a cookie.
function submitLinkToken(form) {
  form.elements.token.value = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
  history.replaceState(null, "", location.pathname);
  form.submit();
}

function showLocalTimes(root) {
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const isToday = time.toDateString() === new Date().toDateString();
    element.textContent = time.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
    element.title = element.dateTime;
  }
}

// The server reads and writes these fields in UTC.
function editInLocalTime(input) {
  const toMinute = (time) => new Date(time).toISOString().slice(0, 16);
  if (input.value) {
    const time = new Date(`${input.value}Z`);
    input.value = toMinute(time - time.getTimezoneOffset() * 60_000);
  }
  input.form.addEventListener("formdata", ({ formData }) => {
    if (input.value) formData.set(input.name, toMinute(input.value));
  });
}

function enableCopyButton(button) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain HTTP and most frames have no clipboard.
      getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

function isInUse(region) {
  const selection = getSelection();
  return region.matches(":focus-within, :has(a:hover, button:hover)")
    || (!selection.isCollapsed && selection.containsNode(region, true));
}

// Replaces the live regions that have changed, and polls less often while none changes.
async function refreshRegions(intervalMs) {
  let hasChanged = false;
  const response = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (response?.status === 401) return;
  if (response?.ok) {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    showLocalTimes(page);
    for (const updated of page.querySelectorAll("[data-live]")) {
      const region = document.getElementById(updated.id);
      if (!region || region.isEqualNode(updated)) continue;
      hasChanged = true;
      if (!isInUse(region)) region.replaceWith(updated);
    }
  }
  const nextIntervalMs = hasChanged ? MIN_REFRESH_INTERVAL_MS : Math.min(intervalMs * 1.5, MAX_REFRESH_INTERVAL_MS);
  setTimeout(refreshRegions, nextIntervalMs, nextIntervalMs);
}

document.querySelectorAll("#open-link").forEach(submitLinkToken);
showLocalTimes(document);
document.querySelectorAll("input[type=datetime-local]").forEach(editInLocalTime);
document.querySelectorAll("[data-utc]").forEach((note) => note.remove());
document.querySelectorAll("[data-copy]").forEach(enableCopyButton);
if (document.querySelector("[data-live]")) setTimeout(refreshRegions, 500, 500);

// A reload must not repeat the flash message.
const url = new URL(location);
if (url.searchParams.has("done")) {
  url.searchParams.delete("done");
  history.replaceState(null, "", url);
}
