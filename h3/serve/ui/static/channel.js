// The latest value of something that several parts of the page show.

export function channel(value = null) {
  const listeners = [];
  return {
    value,
    publish(value) {
      this.value = value;
      for (const listener of listeners) listener(value);
    },
    subscribe(listener) {
      listeners.push(listener);
      if (this.value) listener(this.value);
    },
  };
}

// A channel for an object that outlives a reload. `storage` is the browser's localStorage or sessionStorage.
export function remembered(storage, name, first) {
  const kept = channel({ ...first, ...JSON.parse(storage.getItem(name)) });
  kept.subscribe((value) => storage.setItem(name, JSON.stringify(value)));
  return kept;
}
